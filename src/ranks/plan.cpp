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

  // Calls use(runtime) on a rank's worker, which is only loaded.
  const auto with_rank = [&](const RankPosition& position, const WorkerConfig& config, const auto& use) {
    RankGroup tensor(position.slice, layout.tensor);
    RankGroup pipeline(position.stage, layout.pipeline);
    RankGroup data(position.replica, layout.data);
    const Placement placement{.tensor = &tensor,
                              .pipeline = &pipeline,
                              .data = sizes.experts > 0 ? &data : Placement::alone(),
                              .expert_parallel = layout.expert_parallel};
    use(LocalWorker(checkpoint, config, placement, std::make_unique<MeasuringDevice>(*real, samples, memory))
            .runtime());
  };
  std::vector<CacheSpec> groups;  // of all stages, which share one numbering of pages
  for (int stage = 0; layout.pipeline > 1 && stage < layout.pipeline; ++stage) {
    with_rank({.stage = stage}, worker, [&](Runtime& runtime) { nn::merge_groups(groups, runtime.caches().groups()); });
  }

  std::vector<RankPlan> plans;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    RankPlan& plan = plans.emplace_back(RankPlan{RankPosition::of(rank, layout)});
    with_rank(plan.position, worker, [&](Runtime& runtime) {
      runtime.caches().share_pool_with(groups);
      plan.layers = runtime.placement().layers(sizes.layers);
      plan.memory = measure_memory(runtime, worker);
      describe_cache(runtime.caches(), worker, longest, plan);
    });
    with_rank(plan.position, without_drafts, [&](Runtime& runtime) {
      runtime.dummy_run(DummyRun::idle);
      plan.sent_bytes_per_token = static_cast<size_t>(static_cast<MeasuringDevice&>(runtime.device()).sent_bytes());
    });
  }
  return plans;
}

}  // namespace talus
