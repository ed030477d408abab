#pragma once

#include "hub/checkpoint_options.h"

namespace talus {

enum class DraftMethod { mtp, ngram, draft_model };

constexpr int kMaxDraftLength = 32;

struct SpeculationConfig {
  DraftMethod method = DraftMethod::ngram;
  int draft_length = 1;   // num_speculative_tokens
  bool adaptive = false;  // the engine picks each step's length, up to draft_length
  int lookup_min = 2;     // ngram: the shortest and longest suffix to look up
  int lookup_max = 5;
  CheckpointOptions draft_model;
};

}  // namespace talus
