#pragma once

#include <map>

#include "models/config/decoder_config.h"
#include "nn/ngram_embedding.h"

namespace talus::models {

// Qwen4's n-gram embeddings, by the index of the layer that each precedes.
std::map<int, nn::NgramConfig> read_ngram_tables(const ConfigKeys& keys, const DecoderConfig& config);

}  // namespace talus::models
