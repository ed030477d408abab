#include "ranks/channel.h"

#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "base/error.h"

namespace talus {
namespace {

// An abstract address is a zero byte and then the name.
constexpr socklen_t kSocketNameOffset = offsetof(sockaddr_un, sun_path) + 1;

int socket_result(int result) {
  if (result < 0) fail("cannot open the socket to the leading rank: {}", std::strerror(errno));
  return result;
}

Channel unconnected_channel() { return Channel(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

bool socket_event(int descriptor, short event, int patience_ms) {
  pollfd request{descriptor, event, 0};
  return TEMP_FAILURE_RETRY(poll(&request, 1, patience_ms)) > 0;
}

}  // namespace

Channel::Channel(int descriptor) : descriptor_(socket_result(descriptor)) {}

Channel::~Channel() {
  if (descriptor_ >= 0) close(descriptor_);
}

Channel Channel::listen() {
  Channel listener = unconnected_channel();
  const sockaddr unnamed{AF_UNIX};
  socket_result(bind(listener.descriptor_, &unnamed, sizeof unnamed.sa_family));
  socket_result(::listen(listener.descriptor_, SOMAXCONN));
  return listener;
}

std::string Channel::name() const {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  socket_result(getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size));
  return {address.sun_path + 1, size - kSocketNameOffset};
}

std::optional<Channel> Channel::accept() const {
  Channel accepted(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
  if (accepted.peer().uid != geteuid()) return std::nullopt;
  return accepted;
}

Channel Channel::connect(const std::string& name) {
  Channel channel = unconnected_channel();
  sockaddr_un address{AF_UNIX};
  const size_t size = kSocketNameOffset + name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  socket_result(::connect(channel.descriptor_, reinterpret_cast<sockaddr*>(&address), size));
  return channel;
}

ucred Channel::peer() const {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  socket_result(getsockopt(descriptor_, SOL_SOCKET, SO_PEERCRED, &credentials, &size));
  return credentials;
}

bool Channel::readable(int patience_ms) const { return socket_event(descriptor_, POLLIN, patience_ms); }

void Channel::wait_for_hang_up() const { socket_event(descriptor_, POLLRDHUP, -1); }

void Channel::hang_up() const { shutdown(descriptor_, SHUT_RDWR); }

}  // namespace talus
