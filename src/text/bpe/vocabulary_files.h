#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "text/bpe/tokenizer_config.h"
#include "text/bpe/tokenizer_file.h"

namespace talus::bpe {

// The file that holds the folder's vocabulary, in whichever form.
std::optional<std::filesystem::path> find_vocabulary(const std::filesystem::path& folder);

// Any form as a tokenizer.json, which points into `text`, and may have rewritten it.
std::unique_ptr<TokenizerFile> read_vocabulary(const std::filesystem::path& path, std::string& text,
                                               const TokenizerConfig& config);

// Of what was read from `path`. `settings` is the file's, parsed.
VocabularyKind vocabulary_kind(const std::filesystem::path& path, const TokenizerFile& file, const JsonField& settings);

}  // namespace talus::bpe
