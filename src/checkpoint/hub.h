#pragma once

#include <filesystem>

#include "models/checkpoint.h"

namespace talus {

// A folder that holds the tokenizer files of `options.model`. For a hub name, only those are downloaded.
std::filesystem::path resolve_tokenizer(const CheckpointOptions& options);

}  // namespace talus
