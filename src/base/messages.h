#pragma once

#include <optional>
#include <string>
#include <string_view>

// Whole messages over a stream socket, between talus's own processes on one host.
namespace talus {

// A message to a peer that has gone is lost, and the next receive_message says so.
void send_message(int socket, std::string_view message);
// Absent once the peer has gone.
std::optional<std::string> receive_message(int socket);

}  // namespace talus
