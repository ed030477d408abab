#pragma once

#include <filesystem>

#include "hub/hub_client.h"

namespace talus {

// Downloads into BLOB.incomplete, resuming what is there, and renames it once its size and hash are right.
// Waits for any other process that holds `lock`, and does nothing if the blob is then whole.
void download_blob(HubClient& client, const HubFile& file, const std::filesystem::path& blob,
                   const std::filesystem::path& lock);

// What download_blob has yet to write.
uint64_t bytes_to_download(const HubFile& file, const std::filesystem::path& blob);

// Whether `link` leads to a blob that is named by a hash, and no longer has that hash. It reads the whole file.
bool differs_from_blob_name(const std::filesystem::path& link);

// Whether `copy` is the beginning of the hub's file. A shorter one that a user has edited is not.
bool is_cut_off(HubClient& client, const HubFile& file, const std::filesystem::path& copy);

}  // namespace talus
