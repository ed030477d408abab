#pragma once

#include <cstdint>
#include <vector>

#include "base/token.h"
#include "sampling/settings.h"

namespace talus {

using SequenceId = int64_t;
using BlockId = int32_t;

// Introduces a sequence to the worker, which from then on appends the tokens that it samples.
struct SequenceStart {
  SequenceId id = 0;
  std::vector<Token> tokens;  // the prompt and, after a preemption, the output so far
  int prompt_length = 0;
  SamplingSettings sampling;
};

// Computes positions [cached, cached + count) of a sequence's known tokens, then its drafts. A step that reaches the
// last known token samples.
struct SequenceStep {
  SequenceId id = 0;
  int cached = 0;
  int count = 0;
  std::vector<Token> drafts;  // to verify; only in a step that samples
  // Appended to the block table, which must then cover positions below
  // min(cached + count + drafts + StepPlan::draft_length, max_model_len).
  std::vector<BlockId> new_blocks;
  // For constrained output, one mask of allowed tokens (device/sampling.h) for each of the 1 + drafts samples.
  std::vector<uint32_t> masks;
  // What its last step gave, which only the last stage of a pipeline has seen.
  std::vector<Token> sampled;
};

// Applied in the order of its fields. `steps` may be empty.
struct StepPlan {
  std::vector<SequenceId> released;  // finished, aborted or preempted
  std::vector<SequenceStart> started;
  std::vector<SequenceStep> steps;
  int draft_length = 0;  // the most drafts to propose for each sequence that samples
};

struct SequenceResult {
  std::vector<Token> tokens;            // the accepted drafts and one more; empty if the step did not sample
  std::vector<TokenLogprobs> logprobs;  // one per token, if asked for
  // If asked for, those of the prompt's tokens among positions (cached, cached + count].
  std::vector<TokenLogprobs> prompt_logprobs;
  std::vector<Token> drafts;  // proposed to follow `tokens`
};

struct GraphCounters {
  uint64_t replays = 0;
  uint64_t eager_steps = 0;
  uint64_t dummy_runs = 0;
};

struct StepResult {
  std::vector<SequenceResult> sequences;  // one per StepPlan::steps
  GraphCounters graphs;                   // totals since the start
  double target_seconds = 0;              // spent on the target model and sampling
  double draft_seconds = 0;
  double kernel_seconds = 0;  // the part of both spent inside the device's kernels
};

}  // namespace talus
