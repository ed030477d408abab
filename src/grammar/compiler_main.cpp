#include "grammar/compiler_main.h"

#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/error.h"
#include "base/log.h"
#include "grammar/json_schema.h"
#include "grammar/vocabulary.h"
#include "grammar/wire.h"
#include "grammar/xgrammar_log.h"

namespace talus {
namespace {

// XGrammar's own cache, which lets schemas share the masks of common rules, such as a JSON string's.
constexpr int64_t kRuleCacheBytes = 64 << 20;

void confine_process() {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  size_t mapped_pages = 0;  // terabytes under a sanitizer
  std::ifstream("/proc/self/statm") >> mapped_pages;
  const rlim_t bytes = mapped_pages * getpagesize() + kMaxCompilerMemory;
  const rlimit memory{bytes, bytes};
  setrlimit(RLIMIT_AS, &memory);
  // A signal to the whole process group makes the server drain, and it may still need grammars for that.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
}

// SIGPROF ends the process when the time is up.
void restart_compile_timer() {
  const itimerval timer{.it_value = {.tv_sec = kMaxCompileSeconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

// XGrammar only warns of the parts of a schema that it leaves out.
void require_enforceable(const std::string& schema) {
  XGrammarWarnings warnings;
  xgrammar::Grammar::FromJSONSchema(schema);
  for (const std::string& message : warnings.messages) {
    if (message.starts_with("Regex") || message.starts_with("oneOf")) continue;
    fail("part of the schema cannot be enforced ({})", message);
  }
}

xgrammar::CompiledGrammar compile_spec(xgrammar::GrammarCompiler& compiler, const GrammarSpec& spec) {
  if (spec.kind == GrammarSpec::Kind::regex) return compiler.CompileRegex(spec.text);
  if (spec.kind == GrammarSpec::Kind::ebnf) return compiler.CompileGrammar(spec.text);
  if (spec.kind == GrammarSpec::Kind::lark) return compiler.CompileLark(spec.text);
  const std::string schema = enforceable_schema(spec.text, spec.exact);
  if (spec.exact) require_enforceable(schema);
  if (!spec.compact) return compiler.CompileJSONSchema(schema);
  return compiler.CompileJSONSchema(schema, false, std::nullopt, std::pair<std::string, std::string>(",", ":"));
}

}  // namespace

int grammar_compiler_main() {
  confine_process();
  const std::optional<std::string> spellings = receive_message(STDIN_FILENO);
  if (!spellings) return 1;
  xgrammar::GrammarCompiler compiler(index_spellings(unpack_spellings(*spellings)), 1, true, kRuleCacheBytes);
  while (const std::optional<std::string> spec = receive_message(STDIN_FILENO)) {
    restart_compile_timer();
    std::string error;
    std::string compiled;
    try {
      compiled = compile_spec(compiler, unpack_spec(*spec)).SerializeJSON();
      if (compiled.size() > kMaxCompiledGrammarBytes) {
        fail("compiled, it is larger than {}", format_bytes(kMaxCompiledGrammarBytes));
      }
    } catch (const std::bad_alloc&) {
      return 1;  // a fresh process takes over, with its memory free
    } catch (const std::exception& failure) {
      error = *failure.what() != '\0' ? failure.what() : "it is not valid";
      compiled.clear();
    }
    send_message(STDIN_FILENO, error);
    send_message(STDIN_FILENO, compiled);
  }
  return 0;
}

}  // namespace talus
