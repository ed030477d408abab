#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/messages.h"

namespace talus {

// The local socket between the front, which has the engine, and the leading rank. It carries whole messages.
class Channel {
 public:
  explicit Channel(int descriptor);
  Channel(Channel&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Channel();

  // Under a name that the kernel picks, which leaves no file behind.
  static Channel listen();
  std::string name() const;
  // The next connection, if this user made it.
  std::optional<Channel> accept() const;
  static Channel connect(const std::string& name);

  int descriptor() const { return descriptor_; }
  ucred peer() const;
  bool readable(int patience_ms) const;
  void wait_for_hang_up() const;
  void hang_up() const;

  void send(std::string_view message) const { send_message(descriptor_, message); }
  std::optional<std::string> receive() const { return receive_message(descriptor_); }

 private:
  int descriptor_;
};

}  // namespace talus
