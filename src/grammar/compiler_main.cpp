#include "grammar/compiler_main.h"

#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "grammar/compiled.h"
#include "grammar/packed_grammar.h"
#include "grammar/schema/translation.h"
#include "grammar/wire.h"

namespace talus {
namespace {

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

// Work that turns out to be long goes on at about a tenth of any core that the engine wants. It has a thread of its
// own, since a priority cannot be raised again for the next grammar.
std::string run_yielding_if_long(const std::function<std::string()>& work) {
  constexpr std::chrono::milliseconds kQuick(50);
  constexpr int kNiceness = 10;
  std::atomic<pid_t> thread = 0;
  std::future<std::string> result = std::async(std::launch::async, [&] {
    thread = gettid();
    return work();
  });
  if (result.wait_for(kQuick) == std::future_status::timeout && thread != 0) {
    setpriority(PRIO_PROCESS, thread, std::max(kNiceness, getpriority(PRIO_PROCESS, 0)));
  }
  return result.get();
}

// Enough to show what is wrong, though each of 500 tools may have a line.
constexpr size_t kMaxLeftOutLines = 20;

xgrammar::Grammar read_grammar(const GrammarSpec& spec, const xgrammar::TokenizerInfo& index, std::string& left_out) {
  if (const std::optional<Translation> translation = translate(spec)) {
    const size_t lines = translation->left_out.size();
    for (size_t i = 0; i < std::min(lines, kMaxLeftOutLines); ++i) left_out += translation->left_out[i] + '\0';
    if (lines > kMaxLeftOutLines) left_out += fmt::format("and {} more", lines - kMaxLeftOutLines) + '\0';
    return xgrammar::Grammar::FromEBNF(translation->ebnf);
  }
  if (spec.kind == GrammarSpec::Kind::regex) return xgrammar::Grammar::FromRegex(spec.text);
  if (spec.kind == GrammarSpec::Kind::ebnf) return xgrammar::Grammar::FromEBNF(spec.text);
  return xgrammar::Grammar::FromLark(spec.text, index);
}

}  // namespace

int grammar_compiler_main() {
  confine_process();
  const std::optional<std::string> spellings = receive_message(STDIN_FILENO);
  if (!spellings) return 1;
  const xgrammar::TokenizerInfo index = index_spellings(unpack_spellings(*spellings));
  while (const std::optional<std::string> spec = receive_message(STDIN_FILENO)) {
    restart_compile_timer();
    std::string error;
    std::string left_out;
    std::string compiled;
    try {
      compiled = run_yielding_if_long([&] {
        return pack_grammar(compile_lazily(read_grammar(unpack_spec(*spec), index, left_out), index).GetGrammar());
      });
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
    send_message(STDIN_FILENO, left_out);
    send_message(STDIN_FILENO, compiled);
  }
  return 0;
}

}  // namespace talus
