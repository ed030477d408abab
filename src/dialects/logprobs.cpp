#include "dialects/logprobs.h"

#include <algorithm>
#include <vector>

#include "text/tokenizer.h"

namespace talus {
namespace {

// JSON has no infinity, and OpenAI writes this in its place.
float finite_logprob(float logprob) { return logprob > -9999 ? logprob : -9999; }

struct ScoredToken {
  Token token;
  const TokenLogprobs* scores;  // null for a prompt's first token
};

ScoredToken scored_at(ScoredTokens list, size_t index) {
  const size_t unscored = list.tokens.size() - list.logprobs.size();
  return {list.tokens[index], index < unscored ? nullptr : &list.logprobs[index - unscored]};
}

std::span<const std::pair<Token, float>> likeliest(const TokenLogprobs& scores, size_t count) {
  return std::span(scores.top).first(std::min(count, scores.top.size()));
}

}  // namespace

void LogprobWriter::add_completion(LazyJson& json, ScoredTokens prompt, ScoredTokens output, int alternatives,
                                   std::vector<size_t> offsets) const {
  const auto add_list = [&](std::string_view key, auto write) {
    json.add("{}", key);
    json.add_array(prompt.tokens.size() + output.tokens.size(), [=](std::string& text, size_t i) {
      write(text, i < prompt.tokens.size() ? scored_at(prompt, i) : scored_at(output, i - prompt.tokens.size()));
    });
  };
  add_list(R"({"tokens":)", [this](std::string& text, ScoredToken at) { text += name(at.token); });
  add_list(R"(,"token_logprobs":)", [](std::string& text, ScoredToken at) {
    at.scores != nullptr ? append(text, "{}", finite_logprob(at.scores->logprob)) : append(text, "null");
  });
  add_list(R"(,"top_logprobs":)", [this, alternatives](std::string& text, ScoredToken at) {
    at.scores != nullptr ? write_alternatives(text, at.token, *at.scores, alternatives) : append(text, "null");
  });
  json.add(R"(,"text_offset":)");
  const size_t count = offsets.size();
  json.add_array(count,
                 [offsets = std::move(offsets)](std::string& text, size_t i) { append(text, "{}", offsets[i]); });
  json.add("}}");
}

void LogprobWriter::add_chat(LazyJson& json, ScoredTokens output) const {
  json.add(R"({{"content":)");
  json.add_array(output.logprobs.size(), [this, output](std::string& text, size_t i) {
    write_chat_token(text, output.tokens[i], output.logprobs[i].logprob);
    text += R"(,"top_logprobs":[)";
    for (const auto& [token, logprob] : output.logprobs[i].top) {
      if (text.back() != '[') text += ',';
      write_chat_token(text, token, logprob);
      text += '}';
    }
    text += "]}";
  });
  json.add("}}");
}

void LogprobWriter::add_prompt(LazyJson& json, ScoredTokens prompt, int alternatives) const {
  json.add_array(prompt.tokens.size(), [this, prompt, alternatives](std::string& text, size_t i) {
    const auto write = [&](char before, Token token, float logprob, int rank) {
      append(text, R"({}"{}":{{"logprob":{},"rank":{},"decoded_token":{}}})", before, token, finite_logprob(logprob),
             rank, name(token));
    };
    const ScoredToken at = scored_at(prompt, i);
    if (at.scores == nullptr) return append(text, "null");
    write('{', at.token, at.scores->logprob, at.scores->rank);
    int rank = 0;
    for (const auto& [token, logprob] : likeliest(*at.scores, alternatives)) {
      ++rank;
      if (token != at.token) write(',', token, logprob, rank);
    }
    text += '}';
  });
}

std::string_view LogprobWriter::bytes(Token token) const {
  return tokenizer_ != nullptr ? tokenizer_->token_bytes(token) : "";
}

std::string LogprobWriter::name(Token token) const {
  return as_ids_ ? fmt::format(R"("token_id:{}")", token) : json_string(bytes(token));
}

// Parts of characters all share the name U+FFFD, and a name keeps its highest logprob.
void LogprobWriter::write_alternatives(std::string& text, Token token, const TokenLogprobs& scores,
                                       int alternatives) const {
  std::vector<std::pair<std::string, float>> entries = {{name(token), scores.logprob}};
  for (const auto& [other, logprob] : likeliest(scores, alternatives)) {
    std::string key = name(other);
    const auto same = std::ranges::find(entries, key, &std::pair<std::string, float>::first);
    if (same == entries.end()) {
      entries.emplace_back(std::move(key), logprob);
    } else {
      same->second = std::max(same->second, logprob);
    }
  }
  char before = '{';
  for (const auto& [key, logprob] : entries) {
    append(text, "{}{}:{}", std::exchange(before, ','), key, finite_logprob(logprob));
  }
  text += '}';
}

// Leaves the object open.
void LogprobWriter::write_chat_token(std::string& text, Token token, float logprob) const {
  append(text, R"({{"token":{},"logprob":{},"bytes":[)", name(token), finite_logprob(logprob));
  for (const char byte : bytes(token)) append(text, "{}{}", text.back() == '[' ? "" : ",", byte & 0xff);
  text += ']';
}

}  // namespace talus
