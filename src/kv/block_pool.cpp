#include "engine/block_pool.h"

#include <algorithm>

#include "base/numeric.h"

namespace talus {
namespace {

uint64_t block_hash(PrefixId parent, std::span<const Token> tokens) {
  uint64_t hash = mix_bits(parent + 1);
  for (const Token token : tokens) hash = mix_bits(hash + static_cast<uint64_t>(token));
  return hash;
}

}  // namespace

bool BlockPool::Entry::holds(PrefixId other_parent, std::span<const Token> other_tokens) const {
  return parent == other_parent && std::ranges::equal(tokens, other_tokens);
}

BlockId BlockPool::allocate() {
  if (freed_.empty()) {
    if (std::ssize(blocks_) < capacity_) {
      freed_.push_back(static_cast<BlockId>(blocks_.size()));
      blocks_.emplace_back();
    } else {
      const BlockId oldest = evictable_.front();
      entries_.erase(*blocks_[oldest].hash);
      uncache(oldest);
    }
  }
  const BlockId block = freed_.back();
  freed_.pop_back();
  blocks_[block].references = 1;
  ++used_;
  return block;
}

void BlockPool::retain(BlockId block) {
  if (blocks_[block].references++ > 0) return;
  evictable_.erase(blocks_[block].resting);
  ++used_;
}

void BlockPool::release(BlockId block) {
  Block& state = blocks_[block];
  if (--state.references > 0) return;
  --used_;
  if (state.hash) {
    state.resting = evictable_.insert(evictable_.end(), block);
  } else {
    freed_.push_back(block);
  }
}

std::optional<CachedBlock> BlockPool::find(PrefixId parent, std::span<const Token> tokens) const {
  const auto found = entries_.find(block_hash(parent, tokens));
  if (found == entries_.end() || !found->second.holds(parent, tokens)) return std::nullopt;
  return found->second.cached;
}

PrefixId BlockPool::cache(BlockId block, PrefixId parent, std::span<const Token> tokens) {
  const uint64_t hash = block_hash(parent, tokens);
  const auto [place, is_new] = entries_.try_emplace(hash);
  Entry& entry = place->second;
  if (!is_new) uncache(entry.cached.block);
  if (!entry.holds(parent, tokens)) {
    entry.cached.prefix = ++last_prefix_;
    entry.parent = parent;
    entry.tokens.assign(tokens.begin(), tokens.end());
  }
  entry.cached.block = block;
  blocks_[block].hash = hash;
  return entry.cached.prefix;
}

void BlockPool::uncache(BlockId block) {
  Block& state = blocks_[block];
  state.hash.reset();
  if (state.references > 0) return;
  evictable_.erase(state.resting);
  freed_.push_back(block);
}

}  // namespace talus
