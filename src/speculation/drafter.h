#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/ops/sample.h"
#include "runtime/model_runner.h"
#include "speculation/config.h"

namespace talus {

// One sequence, just after the target's step.
struct DraftRequest {
  std::span<const Token> tokens;  // all that are known, the newly sampled ones included
  std::span<const PageTable> tables;
  // The step computed positions [cached, computed), rejected drafts aside.
  int cached = 0;
  int computed = 0;
  // The target's recurrent states had taken in this many positions before the step, and this many after it. A draft
  // model's keep in step, so that the prefix cache can save both together.
  int state_length = 0;
  int settled_length = 0;
  int first_hidden_row = 0;  // of position `cached`, if the drafter reads_target_hidden()
  int wanted = 0;            // drafts; none in the middle of a prompt
  std::vector<Token>* drafts = nullptr;
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  // If so, the target keeps the final hidden state of every token, and a block's contents depend on the token after it.
  virtual bool reads_target_hidden() const { return false; }

  // Called with every sequence of every step, so that a drafter's own cache has no gaps. Appends up to `wanted` drafts.
  virtual void propose(std::span<const DraftRequest> requests, bool decode) = 0;
};

struct DraftTarget {
  Checkpoint& checkpoint;
  const ModelRunner& runner;
  RunnerLimits limits;
};

// Stops the start, before any weight is loaded, if the target's config rules the method out.
void check_draft_method(const SpeculationConfig& config, const ModelConfig& target);

std::unique_ptr<Drafter> make_drafter(const SpeculationConfig& config, Runtime& runtime, const DraftTarget& target);

// Each in the file of its name.
std::unique_ptr<Drafter> make_ngram_drafter(int shortest, int longest);
std::unique_ptr<Drafter> make_mtp_drafter(Runtime& runtime, const DraftTarget& target);
std::unique_ptr<Drafter> make_model_drafter(const CheckpointOptions& model, Runtime& runtime,
                                            const DraftTarget& target);

// How many tokens a verified sequence gains. `sampled` has the target's own token before each draft and after the
// last. A draft stands only if it is that token, so the output is what it would have been without drafts.
size_t count_emitted(std::span<const Token> drafts, std::span<const SampleResult> sampled);

}  // namespace talus
