#include "ranks/plan.h"

#include "backends/factory.h"
#include "base/host.h"
#include "ranks/measuring_device.h"
#include "weights/quantization.h"
#include "worker/local_worker.h"

namespace talus {
namespace {

// Matrices in the formats of the dummy weights, whose rows are all one row of zeros.
class ShapesOnly final : public TensorSource {
 public:
  explicit ShapesOnly(std::unique_ptr<TensorSource> dummy) : dummy_(std::move(dummy)) {}

  StoredLinear linear(const std::string& module, int rows, int cols, bool bias) override {
    StoredMatrix matrix = dummy_->linear(module, 1, 1, false).weight;
    const auto zeros = std::make_shared<std::vector<float>>(cols);
    matrix.rows = rows;
    matrix.cols = cols;
    matrix.data = reinterpret_cast<const std::byte*>(zeros->data());
    matrix.row_bytes = 0;
    if (matrix.format.quantized()) {
      matrix.format.group_rows = rows;
      matrix.scales = zeros->data();
    }
    matrix.owner = zeros;
    return {matrix, std::vector<float>(bias ? rows : 0, 1)};
  }

  bool has_module(const std::string& module) const override { return dummy_->has_module(module); }
  std::vector<float> floats(const std::string& name, const std::vector<int64_t>& shape) override {
    return dummy_->floats(name, shape);
  }
  size_t stored_bytes() const override { return 0; }

 private:
  std::unique_ptr<TensorSource> dummy_;
};

// Dummy weights imitate only block-scaled FP8 and MXFP4; the formats of the others show in the weight files alone.
void warn_of_unknown_formats(const Checkpoint& checkpoint, const CheckpointOptions& model) {
  using enum PublishedQuantization::Method;
  const PublishedQuantization published = read_quantization(
      checkpoint.folder, ConfigKeys::read(checkpoint.folder, model.hf_overrides).text_model(), model.quantization);
  if (published.method == none || published.method == mxfp4 || (published.method == fp8 && !published.groups.empty()))
    return;
  log_warning("This checkpoint's quantisation is not counted; --quantization int8 or int4 gives an estimate");
}

void describe_cache(const nn::CacheRegistry& caches, const WorkerConfig& worker, int longest, RankPlan& plan) {
  plan.cache_tokens = tokens_in(caches, plan.memory.pages);
  for (const CacheSpec& group : caches.groups()) {
    if (group.kind != CacheSpec::Kind::state)
      plan.cache_bytes_per_token += group.pages_per_block * caches.tile_stride() / kTileSlots;
    if (group.kind != CacheSpec::Kind::paged) plan.longest_sequence = longest;
  }
  const int64_t pages = pages_for_sequence(caches, worker, longest);
  plan.longest_sequence_bytes = caches.bytes_of(pages);
  plan.longest_sequences = plan.memory.pages / pages;
}

}  // namespace

std::vector<RankPlan> plan_ranks(CheckpointOptions model, WorkerConfig worker, const ParallelLayout& layout,
                                 std::optional<size_t> rank_memory) {
  model.dummy_weights = true;
  if (worker.speculation) worker.speculation->draft_model.dummy_weights = true;
  Checkpoint checkpoint = open_checkpoint(model);
  const SplitSizes sizes = checkpoint.config->split_sizes();
  check_layout(sizes, layout);
  const int longest = plan_batches(*checkpoint.config, worker).sequence_length;
  warn_of_unknown_formats(checkpoint, model);
  checkpoint.tensors = std::make_unique<ShapesOnly>(std::move(checkpoint.tensors));
  if (worker.device.threads == 0) worker.device.threads = std::max(usable_cores() / layout.ranks(), 1);
  if (!rank_memory) worker.device.local_ranks = layout.ranks();
  const std::unique_ptr<Device> real = make_device(worker.device);
  const size_t memory = rank_memory.value_or(real->total_memory());
  MeasuringDevice::Samples samples;
  WorkerConfig without_drafts = worker;
  without_drafts.speculation.reset();

  std::vector<RankPlan> plans;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const RankPosition position = RankPosition::of(rank, layout);
    RankGroup tensor(position.slice, layout.tensor);
    RankGroup pipeline(position.stage, layout.pipeline);
    RankGroup data(position.replica, layout.data);
    const Placement placement{.tensor = &tensor,
                              .pipeline = &pipeline,
                              .data = sizes.experts > 0 ? &data : Placement::alone(),
                              .expert_parallel = layout.expert_parallel};
    const auto load = [&](const WorkerConfig& config) {
      return LocalWorker(checkpoint, config, placement, std::make_unique<MeasuringDevice>(*real, samples, memory));
    };
    LocalWorker whole = load(worker);
    LocalWorker target = load(without_drafts);
    target.runtime().dummy_run(DummyRun::idle);
    RankPlan& plan =
        plans.emplace_back(RankPlan{position, placement.layers(sizes.layers), measure_memory(whole.runtime(), worker)});
    describe_cache(whole.runtime().caches(), worker, longest, plan);
    plan.sent_bytes_per_token =
        static_cast<size_t>(static_cast<MeasuringDevice&>(target.runtime().device()).sent_bytes());
  }
  return plans;
}

}  // namespace talus
