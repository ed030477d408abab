#pragma once

#include <vector>

namespace talus {

// vLLM's cudagraph_mode.
enum class GraphMode { none, piecewise, full, full_decode_only, full_and_piecewise };

struct GraphConfig {
  GraphMode mode = GraphMode::full;
  std::vector<int> capture_sizes;  // in tokens, each positive; empty: sizes that cover every batch
};

}  // namespace talus
