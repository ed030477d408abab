#pragma once

#include <string>
#include <vector>

namespace talus {

// While it lives, it collects the warnings that XGrammar gives on this thread. Others are dropped.
struct XGrammarWarnings {
  XGrammarWarnings();
  XGrammarWarnings(const XGrammarWarnings&) = delete;
  ~XGrammarWarnings();

  std::vector<std::string> messages;
};

}  // namespace talus
