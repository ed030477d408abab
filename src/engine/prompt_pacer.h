#pragma once

#include <cmath>

#include "step/step.h"

namespace talus {

struct PromptPacing {
  double longest_stall_seconds = HUGE_VAL;  // that prompts may add to a step in which another sequence gets a token
  int expert_sparsity = 1;                  // see ModelInfo
};

// Cuts prompts into chunks short enough that the streams beside them go on. Models and machines differ in speed a
// thousandfold, so it budgets a step in seconds, at the cost per token that it last measured.
class PromptPacer {
 public:
  explicit PromptPacer(const PromptPacing& pacing) : pacing_(pacing) {}

  void begin_step() { step_ = {}; }
  // Some sequence gets a token from this step. Until that is said, nothing is cut.
  void note_waiting_stream() { step_.has_waiting_stream = true; }
  // How many of the `wanted` tokens that follow `cached` positions the step takes. It is at least one.
  int take(int wanted, int cached);
  // Whether a chunk was cut, so that no other may be begun.
  bool is_spent() const { return step_.is_spent; }

  void record(const StepPlan& plan, double seconds);

 private:
  struct Step {
    bool has_waiting_stream = false;
    bool is_spent = false;
    int tokens = 0;  // of prompts
    double seconds = 0;
  };

  double token_seconds(double context) const;

  PromptPacing pacing_;
  Step step_;
  // Of the last step that had a prompt in it. A stream's own prompt comes before any that could stall it.
  double measured_token_seconds_ = 0;
  double measured_context_ = 0;
};

}  // namespace talus
