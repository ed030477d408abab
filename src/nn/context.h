#pragma once

#include "models/checkpoint.h"
#include "device/recorder.h"
#include "nn/cache_registry.h"
#include "nn/placement.h"

namespace talus {

// What a layer is built from.
struct LoadContext {
  const ModelConfig& config;
  TensorSource& tensors;
  Device& device;
  CacheRegistry& caches;
  Precision precision;
  Placement placement;

  const float* vector(const std::string& name, int size) const {
    return device.load_vector(tensors.vector(name, size));
  }
};

// What the layers of one forward pass share.
struct ForwardPass {
  Stream& stream;
  const AttentionMetadata& metadata;
  Rows tokens;
  Rows outputs;
  Matrix angles;
  // Sparse models: the positions that the latest full indexer layer chose.
  Indices selection;
  bool keep_selection = false;  // full layers, too, use the selection as they find it

  Indices token_column(int32_t* data) const { return index_column(data, tokens); }
  Indices output_rows() const { return index_column(metadata.device.output_rows, outputs); }
};

}  // namespace talus
