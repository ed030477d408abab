#pragma once

#include <filesystem>
#include <memory>

#include "models/checkpoint.h"
#include "weights/quantization.h"

namespace talus {

// `entry` is the only safetensors file, or the index of the shards.
std::unique_ptr<TensorSource> open_file_tensors(const std::filesystem::path& entry, const ModelConfig& config,
                                                PublishedQuantization quantization);

// Random weights that depend only on each tensor's name and shape.
std::unique_ptr<TensorSource> make_dummy_tensors(const ModelConfig& config, const PublishedQuantization& quantization);

}  // namespace talus
