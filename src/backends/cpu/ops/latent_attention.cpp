#include <algorithm>

#include "backends/cpu/cache_layout.h"
#include "backends/cpu/ops/segmented_attention.h"

namespace talus::cpu {
namespace {

// A chunk is one token, since each has its own selection. With a selection, key i is the i-th selected position.
class LatentAttention final : public SegmentedAttention {
 public:
  LatentAttention(const LatentAttentionOp& op, Lowering& to)
      : SegmentedAttention({op.out.cols / op.cache.rank, kPanelRows, op.cache.rank, kLatentSegmentKeys, 1},
                           *op.metadata, op.out, to),
        op_(op),
        encoding_(float_cache_encoding(to.options)),
        row_bytes_(latent_row_bytes(op.cache, to.options)),
        query_panels_(to.per_thread<float>(static_cast<size_t>(op.cache.width()) * kPanelRows)),
        expanded_keys_(
            to.per_thread<float>(static_cast<size_t>(round_up(op.cache.width(), kPanelRows)) * kMaxPatchRows)) {}

  Accesses scratch() const { return {writes(query_panels_), writes(expanded_keys_)}; }

  Cost cost() const {
    Cost cost;
    for (int token = 0; token < batch_.counts->tokens; ++token) {
      cost.operations += 2.0 * shape_.heads * (op_.cache.width() + op_.cache.rank) * end_key(token);
    }
    for (int request = 0; request < batch_.counts->requests; ++request) {
      cost.bytes += static_cast<double>(row_bytes_ * end_key(batch_.query_start_loc[request + 1] - 1));
    }
    return cost;
  }

 private:
  bool sparse() const { return op_.selection.data != nullptr; }

  int end_key(int token) const override {
    if (!sparse()) return batch_.positions[token] + 1;
    const int32_t* const row = op_.selection.ints(token);
    return static_cast<int>(
        std::partition_point(row, row + op_.selection.cols, [](int position) { return position >= 0; }) - row);
  }

  int last_end_key() const override {
    const int longest = batch_.counts->longest_sequence;
    return sparse() ? std::min(longest, op_.selection.cols) : longest;
  }

  void begin(const QueryChunk& chunk) const override {
    const int rank = op_.cache.rank;
    const int query_dim = op_.queries.cols / shape_.heads;
    float* const panel = query_panels_.row(chunk.thread);
    const int lanes = heads_in(chunk.group);
    if (lanes < kPanelRows) std::fill_n(panel, query_panels_.cols, 0.0f);
    for (int lane = 0; lane < lanes; ++lane) {
      const int head = chunk.group * kPanelRows + lane;
      const float* const absorbed = op_.absorbed_queries.floats(chunk.first_token) + head * rank;
      const float* const rotated = op_.queries.floats(chunk.first_token) + (head + 1) * query_dim - op_.cache.rope_dim;
      for (int d = 0; d < rank; ++d) panel[d * kPanelRows + lane] = absorbed[d];
      for (int d = 0; d < op_.cache.rope_dim; ++d) panel[(rank + d) * kPanelRows + lane] = rotated[d];
    }
  }

  void attend(const QueryChunk& chunk, int segment, std::byte* states) const override {
    const int token = chunk.first_token;
    const int first = segment * kLatentSegmentKeys;
    const int count = std::min(kLatentSegmentKeys, end_key(token) - first);
    const std::byte* keys[kLatentSegmentKeys];
    for (int i = 0; i < count; ++i) {
      const int position = sparse() ? op_.selection.ints(token)[first + i] : first + i;
      keys[i] = latent_row(op_.cache, row_bytes_, batch_.slot(op_.cache, batch_.request_of[token], position));
    }
    kernels_.attend_latent({encoding_, op_.cache.rank, op_.cache.width(), keys, count, heads_in(chunk.group),
                            query_panels_.row(chunk.thread), op_.scale, expanded_keys_.row(chunk.thread), states,
                            state_stride_});
  }

  LatentAttentionOp op_;
  Encoding encoding_;
  size_t row_bytes_;
  View<float> query_panels_;
  View<float> expanded_keys_;
};

}  // namespace

void lower(const LatentAttentionOp& op, Lowering& to) {
  const auto attention = std::make_shared<const LatentAttention>(op, to);
  SegmentedAttention::add_phases(attention, attention->scratch(), to);
  to.op.cost = [attention] { return attention->cost(); };
}

}  // namespace talus::cpu
