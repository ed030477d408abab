#include "text/detokenizer.h"

#include <gmock/gmock.h>

#include <random>

#include "tokenizer/tokenizer_files.h"

namespace talus::test {
namespace {

constexpr Token kSpaceA = 256;
constexpr Token kBos = 258;

// One piece for each token, and then what finish() gives.
std::vector<std::string> pieces(const Tokenizer& tokenizer, const std::vector<Token>& tokens,
                                const std::vector<Token>& context = {}) {
  Detokenizer stream(tokenizer, context, true);
  std::vector<std::string> result;
  for (const Token token : tokens) result.push_back(stream.push(token));
  result.push_back(stream.finish());
  return result;
}

using Pieces = std::vector<std::string>;

TEST(Detokenizer, HoldsBackAnUnfinishedCharacter) {
  const auto tokenizer = byte_fallback_files().load();
  EXPECT_EQ(pieces(*tokenizer, {0xE6, 0xAD, 0xAA}), (Pieces{"", "", "歪", ""}));
  EXPECT_EQ(pieces(*tokenizer, {0xE6, kBos, 0xAD, 0xAA}), (Pieces{"", "", "", "歪", ""}));
  EXPECT_EQ(pieces(*tokenizer, {0xE6, 0xAD}), (Pieces{"", "", "\uFFFD"}));
}

TEST(Detokenizer, ReplacesOnlyInvalidBytes) {
  const auto tokenizer = byte_fallback_files().load();
  EXPECT_EQ(pieces(*tokenizer, {0xE6, 'x', 0xFF, 0xC3, 0xA9}), (Pieces{"", "\uFFFDx", "\uFFFD", "", "é", ""}));
  EXPECT_EQ(pieces(*tokenizer, {0xED, 0xA0}), (Pieces{"", "\uFFFD\uFFFD", ""}));  // the start of a surrogate
}

TEST(Detokenizer, DropsALeadingSpaceOnlyAtTheStartOfTheText) {
  const auto tokenizer = byte_fallback_files().load();
  EXPECT_EQ(pieces(*tokenizer, {kSpaceA, kSpaceA}), (Pieces{"a", " a", ""}));
  EXPECT_EQ(pieces(*tokenizer, {kSpaceA}, {kBos}), (Pieces{"a", ""}));
  EXPECT_EQ(pieces(*tokenizer, {kSpaceA}, {kBos, kSpaceA}), (Pieces{" a", ""}));
}

TEST(Detokenizer, ContinuesItsContextAsWholeDecodingWould) {
  const auto tokenizer = byte_fallback_files().load();
  constexpr Token kWhole[] = {kSpaceA, 257, kBos, ' ', 'x', 999};
  constexpr Token kAny[] = {kSpaceA, 257, kBos, ' ', 'x', 999, 0xE6, 0xAD, 0xAA, 0xF0, 0x9F, 0xC3, 0xFF};
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    const bool skip_special = random() % 2 == 0;
    std::vector<Token> tokens(random() % 3);
    for (Token& token : tokens) token = kWhole[random() % std::size(kWhole)];
    std::string text = tokenizer->decode(tokens, skip_special);
    Detokenizer stream(*tokenizer, tokens, skip_special);
    for (size_t count = random() % 8; count > 0; --count) {
      const std::string piece = stream.push(tokens.emplace_back(kAny[random() % std::size(kAny)]));
      ASSERT_NO_THROW(tokenizer->encode(piece, false)) << "a piece is not valid UTF-8";
      text += piece;
    }
    ASSERT_EQ(text + stream.finish(), tokenizer->decode(tokens, skip_special));
  }
}

}  // namespace
}  // namespace talus::test
