#pragma once

#include <fmt/core.h>

#include <memory>
#include <string>

#include "support/files.h"
#include "text/tokenizer.h"

namespace talus::test {

// The JSON text of each part of a tiny tokenizer.
struct TokenizerFiles {
  std::string vocab = R"({"a":0, "b":1, "c":2, "ab":3, "bc":4, "abc":5, "<s>":6})";
  std::string merges = R"(["b c", "a b", "ab c"])";
  std::string model_options = R"("type":"BPE")";
  std::string added_tokens = R"([{"id":6, "content":"<s>", "special":true}])";
  std::string normalizer = "null";
  std::string pre_tokenizer = "null";
  std::string post_processor = "null";
  std::string decoder = R"({"type":"Fuse"})";
  std::string config = "{}";

  std::string tokenizer_json() const {
    return fmt::format(R"({{"added_tokens":{}, "normalizer":{}, "pre_tokenizer":{}, "post_processor":{}, )"
                       R"("decoder":{}, "model":{{{}, "vocab":{}, "merges":{}}}}})",
                       added_tokens, normalizer, pre_tokenizer, post_processor, decoder, model_options, vocab, merges);
  }

  std::unique_ptr<Tokenizer> load() const { return load_text(tokenizer_json()); }

  std::unique_ptr<Tokenizer> load_text(const std::string& text) const {
    const TemporaryFolder folder;
    folder.write("tokenizer.json", text);
    folder.write("tokenizer_config.json", config);
    return std::make_unique<Tokenizer>(folder.path());
  }
};

// In Llama 2's style. Ids below 256 are the bytes, then come "▁a", "▁" and "<s>".
inline TokenizerFiles byte_fallback_files() {
  TokenizerFiles files;
  files.vocab = "{";
  for (int byte = 0; byte < 256; ++byte) files.vocab += fmt::format(R"("<0x{0:02X}>":{0}, )", byte);
  files.vocab += R"("▁a":256, "▁":257, "<s>":258})";
  files.merges = "[]";
  files.model_options = R"("byte_fallback":true)";
  files.added_tokens = R"([{"id":258, "content":"<s>", "special":true}])";
  files.decoder = R"({"type":"Sequence", "decoders":[{"type":"Replace", "pattern":{"String":"▁"}, "content":" "},
      {"type":"ByteFallback"}, {"type":"Fuse"}, {"type":"Strip", "content":" ", "start":1, "stop":0}]})";
  return files;
}

inline std::string split_on(std::string_view json_regex) {
  return fmt::format(R"({{"type":"Split", "pattern":{{"Regex":"{}"}}, "behavior":"Isolated"}})", json_regex);
}

}  // namespace talus::test
