#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/checkpoint.h"
#include "checkpoint/quantization.h"

namespace talus {

std::unique_ptr<TensorSource> open_file_tensors(const std::filesystem::path& folder, const ModelConfig& config,
                                                Quantization quantization);

// Random weights that depend only on each tensor's name and shape.
std::unique_ptr<TensorSource> make_dummy_tensors(const ModelConfig& config, const Quantization& quantization);

}  // namespace talus
