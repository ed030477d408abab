#include "models/config/index_sharing.h"

#include <algorithm>
#include <array>

namespace talus::models {
namespace {

// Strongest first. The last two make one rule.
constexpr std::array kSharingKeys = {"indexer_types", "index_topk_pattern", "index_topk_freq",
                                     "index_skip_topk_offset"};

// A string of F and S, or a list of "full" and "shared".
std::vector<IndexerRole> listed_roles(const JsonField& mask) {
  std::vector<IndexerRole> roles;
  if (mask.is_string()) {
    for (const char letter : mask.string()) {
      if (letter != 'F' && letter != 'S') mask.refuse("expected only the letters F and S");
      roles.push_back(letter == 'F' ? IndexerRole::full : IndexerRole::shared);
    }
    return roles;
  }
  for (const JsonField& item : mask.items()) {
    item.allow_only({"full", "shared"});
    roles.push_back(item.string() == "full" ? IndexerRole::full : IndexerRole::shared);
  }
  return roles;
}

std::vector<IndexerRole> periodic_roles(const JsonField& frequency, const JsonField& offset, int layers) {
  const int period = frequency.empty() ? 1 : std::max(frequency.integer(0, kMaxDimension), 1);
  const int start = offset.empty() ? 2 : offset.integer(0, kMaxDimension);
  std::vector<IndexerRole> roles;
  for (int layer = 0; layer < layers; ++layer) {
    roles.push_back(std::max(layer - start + 1, 0) % period == 0 ? IndexerRole::full : IndexerRole::shared);
  }
  return roles;
}

}  // namespace

IndexSharing read_index_sharing(const ConfigKeys& keys, int layers) {
  auto key = std::ranges::find_if(kSharingKeys, [&](const char* name) { return !keys.overrides[name].empty(); });
  if (key == kSharingKeys.end()) {
    key = std::ranges::find_if(kSharingKeys, [&](const char* name) { return !keys[name].empty(); });
  }
  IndexSharing sharing;
  sharing.key = key == kSharingKeys.end() ? kSharingKeys.front() : *key;

  const bool listed = key - kSharingKeys.begin() < 2;
  const JsonField offset = keys["index_skip_topk_offset"];
  const JsonField culprit = listed ? keys[*key] : offset;
  sharing.roles = listed ? listed_roles(culprit) : periodic_roles(keys["index_topk_freq"], offset, layers);
  if (std::ssize(sharing.roles) != layers) {
    culprit.refuse("it has {} entries for {} layers", sharing.roles.size(), layers);
  }
  if (sharing.roles.front() != IndexerRole::full) {
    culprit.refuse("that makes the first layer shared, and it has no earlier selection to reuse");
  }
  return sharing;
}

}  // namespace talus::models
