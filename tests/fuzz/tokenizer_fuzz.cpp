// Each input is tried as a text to encode, as bytes to decode, and, if it begins with '{', as a tokenizer.json.

#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "support/files.h"
#include "text/tokenizer.h"

namespace {

void check_round_trip(const talus::Tokenizer& byte_level, std::string_view text) {
  if (byte_level.decode(byte_level.encode(text, false), false) != text) std::abort();
}

void use_as_tokenizer_file(std::string_view contents, const std::vector<talus::Token>& ids) {
  static const talus::test::TemporaryFolder folder;
  folder.write("tokenizer.json", contents);
  const talus::Tokenizer tokenizer(folder.path());
  tokenizer.decode(ids, true);
  tokenizer.decode(tokenizer.encode("<s> It's 12 Vie\u0323\u0302t\r\n\n  歪🩷<|im_end|> ", true), false);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const talus::Tokenizer byte_level(talus::test::checkpoint_path("llama"));
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::vector<talus::Token> ids(data, data + size);
  // Decoded text is always valid, so an error here is a finding.
  check_round_trip(byte_level, byte_level.decode(ids, false));
  try {
    check_round_trip(byte_level, input);
    if (input.starts_with('{')) use_as_tokenizer_file(input, ids);
  } catch (const talus::Error&) {
    // Bad input may be refused, but only in this way.
  }
  return 0;
}
