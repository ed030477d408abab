#include <algorithm>
#include <cstring>
#include <optional>

#include "base/log.h"
#include "base/progress.h"
#include "weights/linear_layouts.h"
#include "weights/tensor_sources.h"

namespace talus {
namespace {

constexpr const char* kEmbeddingModule = "model.embed_tokens";
constexpr const char* kHeadModule = "lm_head";

// Compares piece by piece, so that neither tensor becomes resident. Codes say nothing without their scales.
bool same_float_values(const FileTensor& a, const FileTensor& b) {
  constexpr size_t kPiece = 8 << 20;
  if (a.dtype != b.dtype || a.shape != b.shape || a.dtype.starts_with("I") || a.dtype.starts_with("F8")) return false;
  bool same = true;
  for (size_t at = 0; same && at < a.bytes.size(); at += kPiece) {
    const size_t size = std::min(kPiece, a.bytes.size() - at);
    same = std::memcmp(&a.bytes[at], &b.bytes[at], size) == 0;
    a.file->page_out(a.bytes.subspan(at, size));
    b.file->page_out(b.bytes.subspan(at, size));
  }
  return same;
}

class FileTensors final : public TensorSource {
 public:
  FileTensors(const std::filesystem::path& entry, const ModelConfig& config, PublishedQuantization quantization)
      : files_(entry),
        quantization_(std::move(quantization)),
        tied_(config.tied_embeddings),
        progress_("Loading weights", files_.total_bytes()) {
    refuse_unread_tensors(files_, quantization_);
    if (config.indexer) require_indexers(entry, *config.indexer);
  }

  bool has_module(const std::string& module) const override {
    return find_weight(files_, stored_name(module)) != nullptr;
  }

  StoredLinear linear(const std::string& module, int rows, int cols, bool bias) override {
    StoredLinear linear = read_linear(files_, quantization_, stored_name(module), rows, cols, bias);
    progress_.advance(linear.weight.row_bytes * rows);
    return linear;
  }

  std::vector<float> vector(const std::string& name, int size) override {
    const FileTensor& tensor = files_.at(name);
    tensor.expect_shape({size});
    return tensor.floats();
  }

  bool head_is_embedding() override {
    if (!head_is_embedding_) head_is_embedding_ = compare_head();
    return *head_is_embedding_;
  }

  size_t stored_bytes() const override { return files_.total_bytes(); }

 private:
  // Of two tied tensors an exporter may keep either.
  std::string stored_name(const std::string& module) const {
    return tied_ && module == kEmbeddingModule && find_weight(files_, module) == nullptr ? kHeadModule : module;
  }

  // An untied head that is absent is reported when it is read. transformers would leave it random.
  bool compare_head() const {
    const FileTensor* head = find_weight(files_, kHeadModule);
    const FileTensor* embedding = find_weight(files_, kEmbeddingModule);
    if (head == nullptr || embedding == nullptr) return tied_;
    if (same_float_values(*head, *embedding)) return true;
    if (tied_) log_warning("config.json ties lm_head to the embedding, but the two differ; using the stored lm_head");
    return false;
  }

  void require_indexers(const std::filesystem::path& entry, const IndexerConfig& indexer) const {
    for (size_t layer = 0; layer < indexer.roles.size(); ++layer) {
      const std::string module = fmt::format("model.layers.{}.self_attn.indexer.wq_b", layer);
      if (indexer.roles[layer] == IndexerRole::shared || has_module(module)) continue;
      fail("{}: by {}, layer {} runs its own indexer, but the checkpoint has no {}", entry.string(), indexer.roles_key,
           layer, module);
    }
  }

  WeightFiles files_;
  PublishedQuantization quantization_;
  bool tied_;
  Progress progress_;
  std::optional<bool> head_is_embedding_;
};

}  // namespace

std::unique_ptr<TensorSource> open_file_tensors(const std::filesystem::path& entry, const ModelConfig& config,
                                                PublishedQuantization quantization) {
  return std::make_unique<FileTensors>(entry, config, std::move(quantization));
}

}  // namespace talus
