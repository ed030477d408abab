#pragma once

#include "runtime/batch_builder.h"
#include "step/step.h"
#include "worker/sequence_sampling.h"

namespace talus {

// The worker's copy of a running sequence, which each plan brings up to date.
struct ResidentSequence {
  std::vector<Token> tokens;
  int prompt_length;
  SequenceSampling sampling;
  std::vector<PageTable> tables;  // one for each cache group
  // The positions that its recurrent states have taken in before the current step, and after it.
  int state_length = 0;
  int settled_length = 0;

  ResidentSequence(const SequenceStart& start, size_t cache_groups);

  void begin_step(const SequenceStep& step, std::span<const CacheSpec> cache_groups);
};

}  // namespace talus
