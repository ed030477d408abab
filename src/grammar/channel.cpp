#include "grammar/channel.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>

namespace talus {
namespace {

using MessageLength = uint32_t;

void append_with_length(std::string& out, std::string_view text) {
  const auto length = static_cast<MessageLength>(text.size());
  out.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
}

// Repeats a send or a recv until all bytes have moved. Returns false if the peer has gone.
template <class Transfer>
bool transfer_all(size_t size, Transfer transfer) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = transfer(done, size - done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool receive_bytes(int socket, void* data, size_t size) {
  return transfer_all(size, [&](size_t at, size_t n) { return recv(socket, static_cast<char*>(data) + at, n, 0); });
}

}  // namespace

void send_message(int socket, std::string_view message) {
  std::string bytes;
  append_with_length(bytes, message);
  transfer_all(bytes.size(), [&](size_t at, size_t n) { return send(socket, bytes.data() + at, n, MSG_NOSIGNAL); });
}

std::optional<std::string> receive_message(int socket) {
  MessageLength length = 0;
  if (!receive_bytes(socket, &length, sizeof(length))) return std::nullopt;
  std::string message(length, '\0');
  if (!receive_bytes(socket, message.data(), length)) return std::nullopt;
  return message;
}

std::string pack_spellings(std::span<const std::string> spellings) {
  std::string message;
  for (const std::string& spelling : spellings) append_with_length(message, spelling);
  return message;
}

std::vector<std::string> unpack_spellings(std::string_view message) {
  std::vector<std::string> spellings;
  for (MessageLength length = 0; !message.empty(); message.remove_prefix(sizeof(length) + length)) {
    std::memcpy(&length, message.data(), sizeof(length));
    spellings.emplace_back(message.substr(sizeof(length), length));
  }
  return spellings;
}

std::string pack_spec(const GrammarSpec& spec) {
  return std::string{static_cast<char>(spec.kind), spec.compact, spec.exact} + spec.text;
}

GrammarSpec unpack_spec(std::string_view message) {
  return {static_cast<GrammarSpec::Kind>(message[0]), message[1] != 0, message[2] != 0, std::string(message.substr(3))};
}

}  // namespace talus
