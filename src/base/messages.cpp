#include "base/messages.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace talus {
namespace {

template <class Transfer, class Byte>
bool transfer_all(Transfer transfer, int descriptor, Byte* bytes, size_t size) {
  while (size > 0) {
    const ssize_t moved = TEMP_FAILURE_RETRY(transfer(descriptor, bytes, size, MSG_NOSIGNAL));
    if (moved <= 0) return false;
    bytes += moved;
    size -= moved;
  }
  return true;
}

}  // namespace

void send_message(int socket, std::string_view message) {
  const size_t size = message.size();
  std::string frame(reinterpret_cast<const char*>(&size), sizeof size);
  frame += message;
  transfer_all(send, socket, frame.data(), frame.size());
}

std::optional<std::string> receive_message(int socket) {
  size_t size = 0;
  if (!transfer_all(recv, socket, reinterpret_cast<char*>(&size), sizeof size)) return std::nullopt;
  std::string message(size, '\0');
  if (!transfer_all(recv, socket, message.data(), size)) return std::nullopt;
  return message;
}

}  // namespace talus
