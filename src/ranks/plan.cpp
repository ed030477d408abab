#include "ranks/plan.h"

#include "backends/factory.h"
#include "base/host.h"
#include "weights/quantization.h"
#include "ranks/measuring_device.h"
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
    matrix.rows = matrix.block_rows = rows;
    matrix.cols = cols;
    matrix.data = reinterpret_cast<const std::byte*>(zeros->data());
    matrix.row_bytes = 0;
    if (matrix.quantized()) matrix.scales = zeros->data();
    matrix.owner = zeros;
    return {matrix, std::vector<float>(bias ? rows : 0, 1)};
  }

  bool has_module(const std::string& module) const override { return dummy_->has_module(module); }
  std::vector<float> vector(const std::string& /*name*/, int size) override { return std::vector<float>(size); }
  bool head_is_embedding() override { return dummy_->head_is_embedding(); }
  size_t stored_bytes() const override { return 0; }

 private:
  std::unique_ptr<TensorSource> dummy_;
};

// Dummy weights imitate only block-scaled FP8; the formats of the others show in the weight files alone.
void warn_of_unknown_formats(const Checkpoint& checkpoint, const CheckpointOptions& model) {
  using enum PublishedQuantization::Method;
  const PublishedQuantization published =
      read_quantization(checkpoint.folder, read_config_keys(checkpoint.folder, model.hf_overrides), model.quantization);
  if (published.method == none || (published.method == fp8 && !published.blocks.empty())) return;
  log_warning("This checkpoint's quantisation is not counted; --quantization int8 or int4 gives an estimate");
}

}  // namespace

std::vector<RankPlan> plan_ranks(CheckpointOptions model, WorkerConfig worker, const ParallelLayout& layout,
                                 std::optional<size_t> rank_memory) {
  model.dummy_weights = true;
  if (worker.speculation) worker.speculation->draft_model.dummy_weights = true;
  Checkpoint checkpoint = open_checkpoint(model);
  check_layout(checkpoint.config, layout);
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
                              .data = checkpoint.config.experts ? &data : Placement::alone(),
                              .expert_parallel = layout.expert_parallel};
    const auto load = [&](const WorkerConfig& config) {
      return LocalWorker(checkpoint, config, placement, std::make_unique<MeasuringDevice>(*real, samples, memory));
    };
    LocalWorker whole = load(worker);
    LocalWorker target = load(without_drafts);
    target.runtime().dummy_run(DummyRun::idle);
    plans.push_back({position, placement.layers(checkpoint.config.layers), measure_memory(whole.runtime(), worker),
                     whole.runtime().cache_bytes(kTileSlots) / kTileSlots,
                     static_cast<size_t>(static_cast<MeasuringDevice&>(target.runtime().device()).sent_bytes())});
  }
  return plans;
}

}  // namespace talus
