#pragma once

#include <filesystem>

#include "hub/model_folder.h"

namespace talus {

// Fetches the files that the tokenizer and the chat template are made from, of those that the model has.
void fetch_tokenizer_files(ModelFolder& folder);

// A folder that holds the tokenizer files of `options.model`. For a hub name, only those are downloaded.
std::filesystem::path resolve_tokenizer(const CheckpointOptions& options);

}  // namespace talus
