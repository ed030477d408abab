#pragma once

#include <string>
#include <string_view>

namespace talus::bpe {

// Unicode normalization form C of valid UTF-8, as tokenizers computes it.
std::string to_nfc(std::string_view text);

}  // namespace talus::bpe
