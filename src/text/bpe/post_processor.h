#pragma once

#include <vector>

#include "base/token.h"
#include "text/bpe/settings.h"

namespace talus::bpe {

// The special tokens that go around one text.
struct PostProcessor {
  // Ids must be below `vocabulary_size`.
  PostProcessor(const JsonField& spec, int vocabulary_size);

  std::vector<Token> before;
  std::vector<Token> after;
};

}  // namespace talus::bpe
