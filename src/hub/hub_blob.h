#pragma once

#include <filesystem>

#include "hub/hub_client.h"

namespace talus {

// Downloads into BLOB.incomplete, resuming what is there, and renames it once its size and hash are right.
// Waits for any other process that holds `lock`, and does nothing if the blob then exists.
void download_blob(HubClient& client, const HubFile& file, const std::filesystem::path& blob,
                   const std::filesystem::path& lock);

}  // namespace talus
