#pragma once

#include "nn/decoder_layer.h"

namespace talus {

// Builds layer `index` of the config's family. The index one past the last layer is the MTP module's.
DecoderLayer load_decoder_layer(const LoadContext& load, int index);

std::string layer_module(int index);

}  // namespace talus
