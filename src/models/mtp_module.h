#pragma once

#include "models/model.h"

namespace talus {

// What one MTP pass hands to the next, for each output row.
struct MtpState {
  Matrix states;
  Indices selection;  // without data unless later passes reuse it
};

// The checkpoint's multi-token prediction layer: from the state at position i and token i + 1, it predicts token i + 2.
// It uses the target's embedding and head, of which a checkpoint's own are copies.
class MtpModule {
 public:
  MtpModule(const LoadContext& load, const Model& target);

  // Each token continues row source_rows[token] of `in`, and uses that row's selection if there is one.
  void forward(Stream& stream, const AttentionMetadata& metadata, int capacity, const MtpState& in,
               const MtpState& out) const;

 private:
  MtpModule(const LoadContext& load, const Model& target, const std::string& module);

  const Model& target_;
  TokenTable embedding_;
  Norm embedding_norm_;
  Norm state_norm_;
  Linear merge_;
  DecoderLayer layer_;
  Norm final_norm_;
};

}  // namespace talus
