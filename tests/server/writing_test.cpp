#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>
#include <limits>
#include <random>

#include "dialects/json_text.h"
#include "dialects/logprobs.h"

namespace talus {
namespace {

std::string read_all(LazyJson& json) {
  std::string text;
  json.read(text, text.max_size());
  return text;
}

TEST(LazyJson, GivesTheSameTextInPiecesOfAnySize) {
  const std::vector<Token> tokens = {1, 22, 333, 4444};
  const std::string expected = R"({"a":[1,22,333,4444],"b":[],"c":[1,22,333,4444]})";
  for (size_t size = 1; size <= expected.size(); ++size) {
    LazyJson json;
    json.add(R"({{"a":)");
    json.add_array(tokens);
    json.add(R"(,"b":)");
    json.add_array(std::span<const Token>());
    json.add(R"(,"c":)");
    json.add_array(tokens);
    json.add("}}");
    std::string text;
    while (!json.empty()) {
      std::string piece;
      json.read(piece, size);
      text += piece;
    }
    EXPECT_EQ(text, expected) << size;
  }
}

TEST(LazyJson, JoinsThePartsOfAString) {
  const std::vector<std::string> parts = {"a\"", "", "\nb"};
  LazyJson json;
  json.add_string(parts.size(), [&](std::string& text, size_t index) { text += json_string(parts[index]); });
  EXPECT_EQ(read_all(json), json_string("a\"\nb"));
}

TEST(LazyJson, FormatsOnlyWhatIsRead) {
  LazyJson json;
  size_t written = 0;
  json.add_array(1'000'000'000, [&](std::string& text, size_t /*index*/) {
    text += '0';
    ++written;
  });
  std::string piece;
  json.read(piece, 100);
  EXPECT_EQ(written, 50);
}

// As a client reads it: as a double first.
float logprob_read_back(float logprob) {
  const Token token = 7;
  const TokenLogprobs scores{.logprob = logprob};
  const LogprobWriter writer(nullptr, true);
  LazyJson json;
  writer.add_chat(json, {{&token, 1}, {&scores, 1}});
  const std::string text = read_all(json);
  constexpr std::string_view kKey = R"("logprob":)";
  return static_cast<float>(std::strtod(text.c_str() + text.find(kKey) + kKey.size(), nullptr));
}

TEST(LogprobWriter, FloatsReadBackExactly) {
  std::mt19937 random(1);
  std::uniform_int_distribution<uint32_t> bits(1, std::bit_cast<uint32_t>(9999.0f));
  for (int i = 0; i < 20000; ++i) {
    const float logprob = -std::bit_cast<float>(bits(random));
    ASSERT_EQ(logprob_read_back(logprob), logprob);
  }
}

TEST(LogprobWriter, WritesOnlyFiniteNumbers) {
  EXPECT_EQ(logprob_read_back(-std::numeric_limits<float>::infinity()), -9999);
  EXPECT_EQ(logprob_read_back(std::numeric_limits<float>::quiet_NaN()), -9999);
}

}  // namespace
}  // namespace talus
