#pragma once

#include <sys/types.h>

#include <memory>
#include <stop_token>
#include <string_view>

#include "grammar/compiled.h"

namespace talus {

// Compiles in a child process. A short grammar can take any amount of time, memory or stack, and XGrammar can be
// neither interrupted nor bounded from inside. The child starts when needed, and again after it has died.
class CompilerProcess {
 public:
  CompilerProcess() = default;
  CompilerProcess(const CompilerProcess&) = delete;
  ~CompilerProcess() { end(); }

  // Every call has the same vocabulary. Throws InvalidRequest if the fault is the grammar's, and otherwise Error.
  Grammar compile(const std::shared_ptr<const GrammarVocabulary>& vocabulary, std::string_view packed_spec,
                  const std::stop_token& stop);

 private:
  void start();
  // Returns the child's wait status.
  int end();

  pid_t child_ = -1;
  int socket_ = -1;
};

}  // namespace talus
