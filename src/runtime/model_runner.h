#pragma once

#include "models/model.h"
#include "runtime/batch_builder.h"
#include "runtime/runtime.h"

namespace talus {

// A model, the builder of its batches, and the final states that a batch leaves.
class ModelRunner {
 public:
  ModelRunner(Runtime& runtime, Checkpoint& checkpoint, const BatchLimits& limits, int decode_tokens,
              const Placement& placement = {})
      : replicas_(*placement.data),
        model_(runtime.load_context(checkpoint, placement)),
        batch_(runtime.device(), limits),
        states_(runtime.lasting_rows<float>(limits.tokens, checkpoint.config.hidden_size)),
        pass_(runtime.add_pass(batch_, {limits.tokens, decode_tokens}, [this](Stream& stream, int capacity) {
          model_.forward(stream, batch_.metadata(), capacity, states_);
        })) {}

  const Model& model() const { return model_; }
  BatchBuilder& batch() { return batch_; }
  const Matrix& states() const { return states_; }

  // Runs what batch() holds. Returns whether a graph was replayed.
  bool run(bool decode) { return pass_.run(agree_on({batch_.counts().tokens, decode}, replicas_)); }

 private:
  RankGroup& replicas_;
  Model model_;
  BatchBuilder batch_;
  Matrix states_;
  Pass& pass_;
};

}  // namespace talus
