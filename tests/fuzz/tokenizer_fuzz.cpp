// An input that begins with '{' is a tokenizer.json, a tokenizer_config.json and a text, with a NUL between them.
// Any other is a text to encode and a list of ids to decode.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "support/files.h"
#include "text/tokenizer.h"

namespace talus {
namespace {

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

std::string decode_bytes_as_ids(const Tokenizer& tokenizer, std::string_view bytes) {
  std::vector<Token> ids;
  for (const char byte : bytes) ids.push_back(static_cast<uint8_t>(byte));
  std::string text = tokenizer.decode(ids, false);
  if (!is_valid_utf8(text)) std::abort();
  return text;
}

// A byte-level tokenizer loses nothing, and refuses nothing but invalid UTF-8.
void use_as_text(std::string_view input) {
  static const Tokenizer byte_level(test::checkpoint_path("llama"));
  const auto check_round_trip = [](std::string_view text) {
    if (byte_level.decode(byte_level.encode(text, false), false) != text) std::abort();
  };
  check_round_trip(decode_bytes_as_ids(byte_level, input));
  if (is_valid_utf8(input)) check_round_trip(input);
}

// Files may be refused, but only with an Error. Those that load give only ids that they have.
void use_as_files(std::string_view input) {
  static const test::TemporaryFolder folder;
  folder.write("tokenizer.json", take_part(input));
  folder.write("tokenizer_config.json", take_part(input));
  try {
    const Tokenizer tokenizer(folder.path());
    decode_bytes_as_ids(tokenizer, input);
    const std::vector<Token> ids = tokenizer.encode(input, true);
    if (std::ranges::any_of(ids, [&](Token id) { return id < 0 || id >= tokenizer.size(); })) std::abort();
    if (!is_valid_utf8(tokenizer.decode(ids, true))) std::abort();
  } catch (const Error&) {
    return;
  }
}

}  // namespace
}  // namespace talus

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  input.starts_with('{') ? talus::use_as_files(input) : talus::use_as_text(input);
  return 0;
}
