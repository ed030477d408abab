#pragma once

#include <optional>

#include "flags/flag.h"

namespace talus {

// A flag as vLLM lets it be written: "--max_model_len", "-tp", "--no-enable-prefix-caching",
// "--speculative-config.method".
struct SpelledFlag {
  const FlagSpec* spec = nullptr;
  bool negated = false;
  std::string keys;  // what follows the first dot
};

std::optional<SpelledFlag> find_flag(std::string_view spelling, std::span<const FlagSpec> specs);

// One key inside a JSON flag.
struct DottedValue {
  std::string flag;
  std::string keys;  // joined by dots; a final "+" appends a comma-separated list
  std::string text;  // JSON, or else a string
};

// Rewrites the flags of `arguments` in their plain spellings, and takes the dotted ones out.
// A flag that is followed by another in place of its value is an Error.
std::vector<DottedValue> respell(std::vector<std::string>& arguments, std::span<const FlagSpec> specs);

// Sets the key inside the flag's object, keeping the other keys.
void merge_dotted(const DottedValue& dotted, FlagValues& values);

}  // namespace talus
