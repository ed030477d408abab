#include "grammar/compiler_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>
#include <system_error>

#include "base/error.h"
#include "base/installation.h"
#include "base/log.h"
#include "grammar/compiler_main.h"
#include "grammar/wire.h"

namespace talus {
namespace {

// An idle child sends nothing, so anything to read is the end of the stream.
bool has_hung_up(int socket) {
  pollfd watched{.fd = socket, .events = POLLIN};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace

Grammar CompilerProcess::compile(const std::shared_ptr<const GrammarVocabulary>& vocabulary,
                                 std::string_view packed_spec, const std::stop_token& stop) {
  if (child_ >= 0 && has_hung_up(socket_)) end();
  const bool is_new = child_ < 0;
  if (is_new) start();
  std::optional<std::string> error;
  std::optional<std::string> left_out;
  std::optional<std::string> packed;
  {
    const std::stop_callback interrupt(stop, [this] { shutdown(socket_, SHUT_RDWR); });
    if (is_new) send_message(socket_, pack_spellings(vocabulary->index.GetDecodedVocab()));
    send_message(socket_, packed_spec);
    error = receive_message(socket_);
    left_out = receive_message(socket_);
    packed = receive_message(socket_);
  }
  if (!error || !left_out || !packed) {
    const int status = end();
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF) {
      reject("", "compiling it takes over {} s", kMaxCompileSeconds);
    }
    reject("", "it is nested too deeply, or compiling it takes over {}", format_bytes(kMaxCompilerMemory));
  }
  if (!error->empty()) {
    std::ranges::replace(*error, '\n', ' ');
    reject("", "{:.400}", *error);
  }
  std::istringstream lines(*left_out);
  for (std::string line; std::getline(lines, line, '\0');) log_warning("A schema is not strict: {}", line);
  try {
    return {vocabulary, unpack_spec(packed_spec).kind, *packed, stop};
  } catch (const Error& failure) {
    reject("", "{:.400}", failure.what());
  }
}

void CompilerProcess::start() {
  const auto refuse = [](int code) {
    fail("cannot start a grammar compiler: {}", std::generic_category().message(code));
  };
  const std::filesystem::path program = helper_program();
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) refuse(errno);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);  // or it would hold clients' connections open
  std::string name = "talus";
  std::string argument(kGrammarCompilerArgument);
  char* const arguments[] = {name.data(), argument.data(), nullptr};
  pid_t child = -1;
  const int code = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(sockets[1]);
  if (code != 0) {
    close(sockets[0]);
    refuse(code);
  }
  child_ = child;
  socket_ = sockets[0];
}

int CompilerProcess::end() {
  if (child_ < 0) return 0;
  kill(child_, SIGKILL);
  close(socket_);
  int status = 0;
  while (waitpid(child_, &status, 0) < 0 && errno == EINTR) continue;
  child_ = socket_ = -1;
  return status;
}

}  // namespace talus
