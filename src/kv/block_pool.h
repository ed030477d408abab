#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "step/step.h"

namespace talus {

// Names the contents of a run of cached blocks from a sequence's start. Never reused, so it cannot collide.
using PrefixId = uint64_t;
constexpr PrefixId kEmptyPrefix = 0;

struct CachedBlock {
  BlockId block = 0;
  PrefixId prefix = kEmptyPrefix;  // the prefix that ends with this block
};

// Counts references to KV blocks, and finds full ones by their contents. Its memory follows the blocks ever used.
class BlockPool {
 public:
  explicit BlockPool(int capacity) : capacity_(capacity) {}

  int used() const { return used_; }
  int available() const { return capacity_ - used_; }
  bool in_use(BlockId block) const { return blocks_[block].references > 0; }

  // Needs available() > 0. Memory is committed on first write, so freed blocks go before never-used ones, and cached
  // ones go last, in the order of their release.
  BlockId allocate();
  void retain(BlockId block);
  void release(BlockId block);

  std::optional<CachedBlock> find(PrefixId parent, std::span<const Token> tokens) const;
  // Records that `block`, which is in use, holds `tokens` after `parent`. It takes the place of an equal block, so that
  // a parent stays cached while its children are written.
  PrefixId cache(BlockId block, PrefixId parent, std::span<const Token> tokens);

 private:
  struct Block {
    int references = 0;
    std::optional<uint64_t> hash;          // its key in entries_
    std::list<BlockId>::iterator resting;  // its place in evictable_, while cached and not in use
  };
  struct Entry {
    CachedBlock cached;
    PrefixId parent = kEmptyPrefix;
    std::vector<Token> tokens;

    bool holds(PrefixId other_parent, std::span<const Token> other_tokens) const;
  };

  void uncache(BlockId block);

  int capacity_;
  int used_ = 0;
  std::deque<Block> blocks_;
  std::vector<BlockId> freed_;
  std::list<BlockId> evictable_;
  std::unordered_map<uint64_t, Entry> entries_;
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace talus
