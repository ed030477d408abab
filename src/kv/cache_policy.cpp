#include "kv/cache_policy.h"

namespace talus {

int CachePolicy::longest_match(PrefixKeys keys, int hit) const {
  int match = static_cast<int>(keys.size());
  while (match > hit && find(keys[match - 1]) == kNoBlock) --match;
  return match;
}

void CachePolicy::grow(BlockTable& table, int blocks) {
  for (int i = 0; i < blocks; ++i) table.blocks.push_back(group_.pool.allocate(pages_per_block()));
}

int CachePolicy::count_in_use(PrefixKeys keys) const {
  int count = 0;
  for (const PrefixKey& key : keys) count += group_.pool.in_use(find(key)) ? 1 : 0;
  return count;
}

void CachePolicy::hold(BlockTable& table, PrefixKeys hit, int first) {
  table.first = table.first_read = table.sent_end = first;
  for (const PrefixKey& key : hit.subspan(first)) group_.pool.retain(table.blocks.emplace_back(find(key)));
  table.published = table.end();
}

}  // namespace talus
