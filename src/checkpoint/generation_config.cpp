#include <algorithm>
#include <limits>

#include "checkpoint/config_keys.h"

namespace talus {
namespace {

constexpr int kLargestInt = std::numeric_limits<int>::max();

// Ids outside the vocabulary are never generated, so they are dropped.
void add_eos_tokens(const JsonField& ids, int vocab_size, std::vector<Token>& tokens) {
  for (const JsonField& id : ids.is_array() ? ids.items() : std::vector{ids}) {
    const int token = id.has_value() ? id.integer(-kLargestInt, kLargestInt) : -1;
    if (token >= 0 && token < vocab_size && std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  }
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const ConfigKeys& keys, int vocab_size) {
  const std::filesystem::path path = folder / "generation_config.json";
  const JsonField file = std::filesystem::exists(path) ? JsonField::read(path) : JsonField::parse("{}", "");
  const auto number = [&file](std::string_view key, double min, double max) {
    return file[key].has_value() ? std::optional(static_cast<float>(file[key].number(min, max))) : std::nullopt;
  };
  const auto integer = [&file](std::string_view key, int min) {
    return file[key].has_value() ? std::optional(file[key].integer(min, kLargestInt)) : std::nullopt;
  };

  GenerationConfig generation;
  add_eos_tokens(file["eos_token_id"], vocab_size, generation.eos_tokens);
  add_eos_tokens(keys["eos_token_id"], vocab_size, generation.eos_tokens);
  generation.temperature = number("temperature", 0, 1e6);
  generation.top_p = number("top_p", 0, 1);
  generation.top_k = integer("top_k", -1);
  generation.min_p = number("min_p", 0, 1);
  generation.repetition_penalty = number("repetition_penalty", 1e-6, 1e6);
  generation.max_new_tokens = integer("max_new_tokens", 1);
  return generation;
}

}  // namespace talus
