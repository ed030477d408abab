#pragma once

#include <filesystem>
#include <memory>

#include "hub/checkpoint_options.h"
#include "models/generation_config.h"
#include "models/model.h"

namespace talus {

struct Checkpoint {
  std::filesystem::path folder;
  std::shared_ptr<const ModelConfig> config;
  GenerationConfig generation;
  std::unique_ptr<TensorSource> tensors;  // shows a progress bar while read, until it is destroyed
};

// Finds or downloads the model, and checks its config and the headers of its weight files.
Checkpoint open_checkpoint(const CheckpointOptions& options);

// A folder that holds the tokenizer files of `options.model`. For a hub name, only those are downloaded.
std::filesystem::path resolve_tokenizer(const CheckpointOptions& options);

}  // namespace talus
