// Runs grammars as the server does, but with no model: grammar_driver TOKENIZER_FOLDER
// Each line of input is {"kind", "text", "strict", "texts", "samples"}, and is answered by one line: {"error"} for a
// refusal, {"fault"} for a wrong mask, or
// {"matches": whether each of the texts can be written, "samples": that many random replies, less those that ran long}.

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <semaphore>

#include "base/error.h"
#include "base/json.h"
#include "grammar/compiler.h"
#include "grammar/compiler_main.h"
#include "grammar/matcher.h"
#include "text/tokenizer.h"

namespace talus {
namespace {

constexpr int kMaxSampleTokens = 400;

class Driver {
 public:
  explicit Driver(const std::filesystem::path& folder)
      : tokenizer_(std::make_shared<Tokenizer>(folder)),
        end_(tokenizer_->eos_token().value()),
        compiler_(tokenizer_, tokenizer_->size(), {end_}, OutputFormats()) {
    for (Token token = 0; token < tokenizer_->size(); ++token) {
      const std::string_view bytes = tokenizer_->token_bytes(token);
      if (bytes.size() == 1) byte_tokens_[bytes[0]] = token;
      if (token == end_ || (bytes.size() == 1 && bytes.find_first_of("\"]},") == 0)) closers_.push_back(token);
    }
  }

  Json answer(const Json& request) {
    const Constraint constraint{compile(request)};
    Json result = {{"matches", Json::array()}, {"samples", Json::array()}};
    for (const std::string text : request.at("texts")) {
      std::vector<Token> bytes;
      for (const char byte : text) bytes.push_back(byte_tokens_.at(byte));
      const bool matches = can_write(constraint, bytes);
      if (can_write(constraint, tokenizer_->encode(text, false)) != matches) fail("the tokens of {} matter", text);
      result["matches"].push_back(matches);
    }
    for (int seed = 0; seed < request.at("samples"); ++seed) {
      if (const auto text = sample(constraint, seed, request.at("texts"))) result["samples"].push_back(*text);
    }
    return result;
  }

 private:
  std::shared_ptr<const Grammar> compile(const Json& request) {
    const GrammarSpec spec{request.at("kind") == "regex" ? GrammarSpec::Kind::regex : GrammarSpec::Kind::json_schema,
                           /*compact=*/false, request.at("strict"), request.at("text")};
    std::binary_semaphore ready(0);
    const GrammarCompiler::Ticket ticket(compiler_, spec, [&] { ready.release(); });
    if (!ticket.get()) ready.acquire();
    return ticket.get();
  }

  static bool allows(std::span<const uint32_t> mask, Token token) {
    return !mask.empty() && (mask[token / 32] >> token % 32 & 1) != 0;
  }

  static void take(Matcher& matcher, Token token) {
    matcher.step({&token, 1}, {});
    if (const auto& failure = matcher.failure()) fail("a reply reached a dead end: {}", *failure);
  }

  bool can_write(const Constraint& constraint, std::span<const Token> tokens) const {
    Matcher matcher(constraint, {&end_, 1}, 0);
    for (const Token token : tokens) {
      if (!allows(matcher.masks(0), token)) return false;
      take(matcher, token);
    }
    return matcher.finished() || allows(matcher.masks(0), end_);
  }

  // An even draw would seldom leave a string, so closing tokens get a share that grows with the reply. It would
  // never hit on a pattern's ending either, so the tails of the `hints` are tried too.
  std::optional<std::string> sample(const Constraint& constraint, int seed,
                                    const std::vector<std::string>& hints) const {
    std::mt19937 random(seed);
    Matcher matcher(constraint, {&end_, 1}, 0);
    std::string text;
    std::string_view tail;
    for (int length = 0; !matcher.finished(); ++length) {
      if (length == kMaxSampleTokens) return std::nullopt;
      const std::span<const uint32_t> mask = matcher.masks(0);
      std::vector<Token> choices;
      if (tail.empty() && !hints.empty() && random() % 8 == 0) {
        tail = hints[random() % hints.size()];
        tail.remove_prefix(random() % (tail.size() + 1));
      }
      if (!tail.empty() && !allows(mask, byte_tokens_.at(tail[0]))) tail = {};
      if (!tail.empty()) {
        choices = {byte_tokens_.at(tail[0])};
        tail.remove_prefix(1);
      } else if (random() % 200 < 40 + length) {
        std::ranges::copy_if(closers_, std::back_inserter(choices), [&](Token token) { return allows(mask, token); });
      }
      Token token = choices.empty() ? end_ : choices[random() % choices.size()];
      if (choices.empty()) {
        do token = static_cast<Token>(random() % tokenizer_->size());
        while (!allows(mask, token));
      }
      if (token == end_) break;
      text += tokenizer_->token_bytes(token);
      take(matcher, token);
    }
    return text;
  }

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const Token end_;
  GrammarCompiler compiler_;
  std::map<char, Token> byte_tokens_;
  std::vector<Token> closers_;
};

}  // namespace
}  // namespace talus

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  try {
    if (argv[1] == talus::kGrammarCompilerArgument) return talus::grammar_compiler_main();
    talus::Driver driver(argv[1]);
    for (std::string line; std::getline(std::cin, line);) {
      talus::Json result;
      try {
        result = driver.answer(talus::parse_json(line));
      } catch (const talus::InvalidRequest& error) {
        result = {{"error", error.what()}};
      } catch (const talus::Error& error) {
        result = {{"fault", error.what()}};
      }
      std::cout << result.dump() << '\n' << std::flush;  // throws for a sample that is not UTF-8
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
