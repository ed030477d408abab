#pragma once

#include "weights/config_keys.h"

namespace talus::models {

// A full layer runs its own indexer. A shared one attends to the positions that the latest full layer chose.
enum class IndexerRole { full, shared };

struct IndexSharing {
  std::vector<IndexerRole> roles;  // one for each layer; the first is full
  std::string key;                 // the one that decided the roles, for messages
};

IndexSharing read_index_sharing(const ConfigKeys& keys, int layers);

}  // namespace talus::models
