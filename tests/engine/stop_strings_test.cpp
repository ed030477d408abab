#include "engine/stop_strings.h"

#include <random>

#include "engine/rig.h"
#include "text/tokenizer.h"

namespace talus::test {
namespace {

// By brute force: what may be shown once `text` has come, and whether a stop string ended it.
std::pair<std::string, bool> visible_text(const std::string& text, const std::vector<StopString>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      for (const StopString& stop : stops) {
        if (text.substr(start, end - start) == stop.text()) return {text.substr(0, start), true};
      }
    }
  }
  for (size_t start = 0; start < text.size(); ++start) {
    for (const StopString& stop : stops) {
      if (stop.text().starts_with(text.substr(start))) return {text.substr(0, start), false};
    }
  }
  return {text, false};
}

TEST(StopFilter, ShowsAllThatCannotBeginAStopString) {
  std::mt19937 random(7);
  const auto word = [&](size_t least) {
    std::string text(least + random() % 4, 'a');
    for (char& letter : text) letter = "aab"[random() % 3];
    return text;
  };
  for (int round = 0; round < 500; ++round) {
    const std::vector<StopString> stops = {StopString(word(3)), StopString(word(4))};
    StopFilter filter(stops, false);
    std::string text, shown;
    for (bool stopped = false; !stopped && text.size() < 20;) {
      const std::string piece = word(0);
      text += piece;
      stopped = filter.push(piece, true, shown) != nullptr;
      ASSERT_EQ(std::pair(shown, stopped), visible_text(text, stops)) << text;
    }
  }
}

class StopStrings : public testing::Test {
 protected:
  // The reply of a model that says `text` over and over.
  Reply reply_to(Request request, const std::string& text, int draft_length = 0) {
    WorkerLimits limits = kRoomyLimits;
    limits.max_draft_length = draft_length;
    Rig rig(limits, {}, tokenizer_);
    rig.worker->script = encode(text);
    rig.worker->wrong_drafts_in_four = 0;
    request.prompt = encode("ABC");
    if (!request.max_tokens) request.max_tokens = rig.worker->script.size();
    return rig.run(request);
  }

  std::vector<Token> encode(const std::string& text) const { return tokenizer_->encode(text, false); }

  std::shared_ptr<const Tokenizer> tokenizer_ = std::make_shared<Tokenizer>(checkpoint_path("qwen3"));
};

TEST_F(StopStrings, NoPartOfAStopStringIsStreamed) {
  const Reply reply = reply_to({.stop = {"DEFGHIJ"}}, "DEFxDEFGHIJKL");
  EXPECT_EQ(reply.text, "DEFx");
  EXPECT_EQ(reply.pieces.front(), "");
  EXPECT_EQ(std::get<std::string>(reply.summary->stopped_by), "DEFGHIJ");
  EXPECT_EQ(reply_to({.stop = {"DEFGHIJ"}}, "xDEFG").text, "xDEFG");
  EXPECT_EQ(reply_to({.stop = {"EF"}, .include_stop_in_output = true}, "DEFG").text, "DEF");
}

TEST_F(StopStrings, MinTokensHoldsThemOff) {
  const int first = static_cast<int>(encode("X;").size());
  EXPECT_EQ(reply_to({.sampling = {.min_tokens = first}, .stop = {";"}}, "X;Y;Z").text, "X;Y");
}

TEST_F(StopStrings, AStopTokenIsCountedButNotShown) {
  Request request{.stop_tokens = encode("Y")};
  const Reply reply = reply_to(request, "XYZ");
  EXPECT_EQ(reply.text, "X");
  EXPECT_EQ(reply.tokens, encode("XY"));
  request.include_stop_in_output = true;
  EXPECT_EQ(reply_to(request, "XYZ").text, "XY");
}

TEST_F(StopStrings, ACharacterIsStreamedWholeOrReplacedAtTheEnd) {
  ASSERT_EQ(encode("歪").size(), 3);
  EXPECT_THAT(reply_to({}, "歪").pieces, testing::ElementsAre("", "", "歪"));
  EXPECT_EQ(reply_to({.max_tokens = 5}, "歪").text, "歪\uFFFD");
}

TEST_F(StopStrings, AnEndInsideAnAcceptedRunTrimsEverythingAlike) {
  for (Request request :
       {Request{.stop = {" ha ha ha"}}, Request{.stop_tokens = encode("X")}, Request{.max_tokens = 3}}) {
    request.sampling.logprobs = 2;
    const Reply plain = reply_to(request, "YX ha ha ha ha ha ha");
    const Reply drafted = reply_to(request, "YX ha ha ha ha ha ha", 16);
    EXPECT_EQ(drafted.pieces.size(), 2);
    EXPECT_EQ(drafted.text, plain.text);
    EXPECT_EQ(drafted.tokens, plain.tokens);
    EXPECT_EQ(drafted.logprobs, plain.logprobs);
    EXPECT_EQ(drafted.summary->generated_tokens, plain.tokens.size());
  }
}

TEST_F(StopStrings, BadOnesAreRefused) {
  using Stops = std::vector<std::string>;
  for (const Stops& stops : {Stops{""}, Stops{"\xa6"}, Stops{std::string(1025, 'a')}, Stops(257, "a")}) {
    EXPECT_THROW(reply_to({.stop = stops}, "X"), InvalidRequest);
  }
}

}  // namespace
}  // namespace talus::test
