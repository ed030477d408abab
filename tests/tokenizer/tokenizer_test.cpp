#include <gmock/gmock.h>

#include <thread>

#include "base/error.h"
#include "tokenizer/tokenizer_files.h"

namespace talus::test {
namespace {

using testing::ElementsAre;

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Tokenizer, MergesByRankAndNotByLength) {
  const auto tokenizer = TokenizerFiles().load();
  // The second time round, the word has been seen before.
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(tokenizer->encode("abc", false), ElementsAre(0, 4));
    EXPECT_THAT(tokenizer->encode("ab", false), ElementsAre(3));
  }
}

TEST(Tokenizer, IgnoreMergesTakesAWholeWord) {
  const auto tokenizer = TokenizerFiles{.model_options = R"("ignore_merges":true)"}.load();
  EXPECT_THAT(tokenizer->encode("abc", false), ElementsAre(5));
  EXPECT_THAT(tokenizer->encode("abca", false), ElementsAre(0, 4, 0));
}

TEST(Tokenizer, ReadsMergesAsPairs) {
  const auto tokenizer = TokenizerFiles{.merges = R"([["b","c"], ["\u0061", "b"], ["ab","c"]])"}.load();
  EXPECT_THAT(tokenizer->encode("abcab", false), ElementsAre(0, 4, 3));
}

TEST(Tokenizer, AddsBosOnlyWhenAsked) {
  const TokenizerFiles files{.post_processor = R"({"type":"TemplateProcessing",
      "single":[{"SpecialToken":{"id":"<s>"}}, {"Sequence":{"id":"A"}}], "special_tokens":{"<s>":{"ids":[6]}}})"};
  const auto tokenizer = files.load();
  EXPECT_THAT(tokenizer->encode("a", true), ElementsAre(6, 0));
  EXPECT_THAT(tokenizer->encode("<s>a", false), ElementsAre(6, 0));
}

TEST(Tokenizer, IgnoresAddBosTokenAsTransformersDoes) {
  const auto tokenizer = TokenizerFiles{.config = R"({"add_bos_token":true, "bos_token":"<s>"})"}.load();
  EXPECT_THAT(tokenizer->encode("a", true), ElementsAre(0));
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer(checkpoint_path("llama"));
  EXPECT_EQ(tokenizer.size(), 512);
  EXPECT_EQ(tokenizer.eos_token(), 511);
  EXPECT_EQ(tokenizer.find_token("<|im_start|>"), 510);
  EXPECT_EQ(tokenizer.find_token("no such token"), std::nullopt);
  EXPECT_EQ(tokenizer.token_name(510), "<|im_start|>");
  EXPECT_TRUE(tokenizer.is_special(510));
  const Token space = tokenizer.find_token("Ġ").value();
  EXPECT_EQ(tokenizer.token_bytes(space), " ");
  EXPECT_FALSE(tokenizer.is_special(space));
  EXPECT_EQ(TokenizerFiles().load()->max_token_bytes(), 3);
}

TEST(Tokenizer, FindsEosInEachSpelling) {
  EXPECT_EQ(TokenizerFiles{.config = R"({"eos_token":{"content":"<s>"}})"}.load()->eos_token(), 6);
  EXPECT_EQ(TokenizerFiles{.config = R"({"eos_token":"c"})"}.load()->eos_token(), 2);
  EXPECT_EQ(TokenizerFiles{.config = R"({"eos_token":null})"}.load()->eos_token(), std::nullopt);
}

TEST(Tokenizer, IdsThatItLacksAreNothing) {
  const auto tokenizer = TokenizerFiles().load();
  for (const Token id : {-1, 7, 151791}) {
    EXPECT_EQ(tokenizer->decode(std::vector{0, id, 1}, false), "ab");
    EXPECT_EQ(tokenizer->token_name(id), "");
    EXPECT_FALSE(tokenizer->is_special(id));
  }
}

TEST(Tokenizer, RejectsInvalidUtf8) {
  const auto tokenizer = TokenizerFiles().load();
  for (const char* text : {"\xFF", "a\xE6\xAD", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_THROW(tokenizer->encode(text, false), InvalidRequest);
  }
}

TEST(Tokenizer, LongRunsRoundTrip) {
  const Tokenizer tokenizer(checkpoint_path("llama"));
  for (const char* unit : {"Z", " ", "\n", "er", "歪"}) {
    const std::string text = repeated(unit, 131072) + "a";
    EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, false), false) == text) << unit;
  }
}

TEST(Tokenizer, RepeatedGroupOutgrowsTheJitStack) {
  const auto tokenizer = TokenizerFiles{.pre_tokenizer = split_on("(?:a|bc?)+")}.load();
  EXPECT_EQ(tokenizer->encode(repeated("ab", 20000), false), std::vector<Token>(20000, 3));
}

TEST(Tokenizer, NfcSortsALongRunOfMarks) {
  TokenizerFiles files = byte_fallback_files();
  files.normalizer = R"({"type":"NFC"})";
  const auto tokenizer = files.load();
  const std::vector<Token> tokens = tokenizer->encode(repeated("\u0301\u0323", 65536), false);
  EXPECT_TRUE(tokenizer->decode(tokens, false) == repeated("\u0323", 65536) + repeated("\u0301", 65536));
}

TEST(Tokenizer, ThreadsShareOneTokenizer) {
  const std::string text = repeated("the other one, 12 <|im_end|> 歪\n", 200);
  const std::vector<Token> expected = Tokenizer(checkpoint_path("llama")).encode(text, false);
  const Tokenizer shared(checkpoint_path("llama"));
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back([&] { EXPECT_EQ(shared.encode(text, false), expected); });
}

}  // namespace
}  // namespace talus::test
