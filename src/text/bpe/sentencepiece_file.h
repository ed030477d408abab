#pragma once

#include <string_view>

#include "text/bpe/tokenizer_config.h"
#include "text/bpe/tokenizer_file.h"

namespace talus::bpe {

// Fills `file` with the tokenizer.json that transformers makes of SentencePiece's tokenizer.model, whose bytes must
// outlive it.
void read_sentencepiece(std::string_view bytes, const TokenizerConfig& config, TokenizerFile& file);

}  // namespace talus::bpe
