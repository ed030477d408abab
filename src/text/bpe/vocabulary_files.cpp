#include "text/bpe/vocabulary_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/utf8.h"
#include "text/bpe/ranked_files.h"
#include "text/bpe/sentencepiece_file.h"

namespace talus::bpe {
namespace {

// Each line is two tokens with a space between them.
void read_merges_txt(const std::filesystem::path& path, TokenizerFile& file) {
  std::string_view text = without_byte_order_mark(file.unescaped.emplace_back(read_file(path)));
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() || line.starts_with("#version")) continue;
    const size_t space = line.find(' ');
    if (space == line.npos || space != line.rfind(' ')) fail("line {} of merges.txt is not a pair of tokens", number);
    file.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
  }
}

}  // namespace

std::optional<std::filesystem::path> find_vocabulary(const std::filesystem::path& folder) {
  for (const char* name : {"tokenizer.json", "tekken.json", "tiktoken.model", "tokenizer.model", "vocab.json"}) {
    if (exists(folder / name)) return folder / name;
  }
  return std::nullopt;
}

VocabularyKind vocabulary_kind(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path name = path.filename();
  if (name == "vocab.json") return VocabularyKind::bare_bytes;
  if (name == "tokenizer.json") {
    // As in transformers, the word counts wherever it stands.
    return text.find(R"("ByteLevel")") == text.npos ? VocabularyKind::pieces : VocabularyKind::bytes;
  }
  return name == "tokenizer.model" && !is_tiktoken(text) ? VocabularyKind::pieces : VocabularyKind::ranks;
}

std::unique_ptr<TokenizerFile> read_vocabulary(const std::filesystem::path& path, std::string& text,
                                               const TokenizerConfig& config) {
  const std::filesystem::path name = path.filename();
  if (name == "tokenizer.json") return std::make_unique<TokenizerFile>(text);
  if (name == "vocab.json") {
    if (config.tokenizer_class() == TokenizerClass::plain) {
      fail("this does not say how to split a text; tokenizer_class must be GPT2Tokenizer or Qwen2Tokenizer");
    }
    text = fmt::format(R"({{"model":{{"merges":[],"vocab":{}}}}})", without_byte_order_mark(text));
    auto file = std::make_unique<TokenizerFile>(text);
    read_merges_txt(path.parent_path() / "merges.txt", *file);
    return file;
  }
  auto file = std::make_unique<TokenizerFile>();
  if (vocabulary_kind(path, text) == VocabularyKind::pieces) {
    read_sentencepiece(text, config, *file);
  } else if (name == "tekken.json") {
    read_tekken(text, *file);
  } else {
    read_tiktoken(text, config.settings(), *file);
  }
  return file;
}

}  // namespace talus::bpe
