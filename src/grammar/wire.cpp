#include "grammar/wire.h"

#include <cstdint>
#include <cstring>

namespace talus {

using SpellingLength = uint32_t;

std::string pack_spellings(std::span<const std::string> spellings) {
  std::string message;
  for (const std::string& spelling : spellings) {
    const auto length = static_cast<SpellingLength>(spelling.size());
    message.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(spelling);
  }
  return message;
}

std::vector<std::string> unpack_spellings(std::string_view message) {
  std::vector<std::string> spellings;
  for (SpellingLength length = 0; !message.empty(); message.remove_prefix(sizeof(length) + length)) {
    std::memcpy(&length, message.data(), sizeof(length));
    spellings.emplace_back(message.substr(sizeof(length), length));
  }
  return spellings;
}

std::string pack_spec(const GrammarSpec& spec) {
  return std::string{static_cast<char>(spec.kind), spec.compact, spec.strict} + spec.text;
}

GrammarSpec unpack_spec(std::string_view message) {
  return {static_cast<GrammarSpec::Kind>(message[0]), message[1] != 0, message[2] != 0, std::string(message.substr(3))};
}

}  // namespace talus
