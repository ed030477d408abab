#pragma once

#include <unordered_map>

#include "runtime/model_runner.h"
#include "runtime/page_copier.h"
#include "runtime/sampler.h"
#include "speculation/drafter.h"
#include "step/worker.h"
#include "worker/config.h"
#include "worker/resident_sequence.h"

namespace talus {

// Runs each step on the calling thread: the target, sampling, verification, then drafting. Among several
// ranks, each runs its part of every step, and all in the last pipeline stage reach the same result.
class LocalWorker final : public Worker {
 public:
  LocalWorker(Checkpoint& checkpoint, const WorkerConfig& config, const Placement& placement = {});
  // Only loads: its memory can be measured, but it cannot run a step.
  LocalWorker(Checkpoint& checkpoint, const WorkerConfig& config, const Placement& placement,
              std::unique_ptr<Device> device);

  const WorkerLimits& limits() const override { return limits_; }
  void submit(const StepPlan& plan) override;
  const StepResult& collect() override { return result_; }
  std::vector<OpTiming> take_profile() override { return runtime_.device().take_profile(); }

  Runtime& runtime() { return runtime_; }
  Drafter* drafter() { return drafter_.get(); }

 private:
  // A sequence's part of the current step.
  struct Scheduled {
    ResidentSequence* sequence;
    const SequenceStep* step;
    bool samples;
    int scored;  // prompt tokens whose logprobs the step gives
    int first_hidden_row;
    int last_known_hidden_row;
  };

  void update_sequences(const StepPlan& plan);
  // Returns whether it is a decode batch.
  bool build_batch(const StepPlan& plan);
  std::span<const SampleResult> sample(bool decode);
  void accept(std::span<const SampleResult> sampled);
  void draft(int draft_length, bool decode);

  Runtime runtime_;
  RunnerLimits runner_limits_;
  ModelRunner target_;
  PageCopier copier_;
  std::optional<Sampler> sampler_;  // in the last stage
  std::unique_ptr<Drafter> drafter_;
  WorkerLimits limits_;
  std::unordered_map<SequenceId, ResidentSequence> sequences_;

  // Kept between steps for their memory.
  std::vector<Scheduled> scheduled_;
  std::vector<LogitAdjustment> adjustments_;
  std::vector<DraftRequest> draft_requests_;
  StepResult result_;
};

}  // namespace talus
