#pragma once

#include "models/config/decoder_config.h"
#include "nn/hyper_connection.h"

namespace talus::models {

// The keys of hyper-connections, which DeepSeek-V4 and GLM spell alike.
inline nn::StreamsConfig read_streams(const ConfigKeys& keys, const DecoderConfig& config) {
  return {.count = keys["hc_mult"].integer(1, kMaxStreams),
          .width = config.hidden_size,
          .sinkhorn_iterations = keys["hc_sinkhorn_iters"].integer(1, 1000),
          .eps = static_cast<float>(keys["hc_eps"].number(1e-30, 1)),
          .norm_eps = config.norm_eps};
}

}  // namespace talus::models
