#pragma once

#include <vector>

#include "step/cache_spec.h"

// Fits caches of every kind into one pool of equal pages.
//
// A tile has room for a few layers' caches. A group with more layers than that takes several pages for each block. For
// example, Gemma 3 4B has 5 full and 29 window layers: a tile holds 5 layers, a block of the full group is one page,
// and a block of the window group is six. A recurrent state fills the tiles of as many pages as it needs.
namespace talus::nn {

// What one layer's cache asks for: one piece in each tile of a block, or `pieces` pieces anywhere in a state.
struct CacheDemand {
  CacheSpec::Kind kind;
  int window;
  size_t piece_bytes;
  int pieces = 1;
};

struct CachePlace {
  int group = 0;
  int tile = 0;       // of keys: which of the block's pages; of a state: which of its tiles the first piece is in
  size_t offset = 0;  // bytes into that tile; in a state, a multiple of piece_bytes
};

struct PageLayout {
  std::vector<CacheSpec> groups;  // the same on every rank, also on one that has no layer of some group
  int block_size = 0;
  size_t tile_bytes = 0;
  std::vector<CachePlace> places;  // one for each demand
};

// The groups that one rank's layers form, with the pages that it would like a block of each to take.
std::vector<CacheSpec> wanted_groups(const std::vector<CacheDemand>& demands, int block_size);
// One scheduler hands out the same pages to every rank. So they all take every group that any of them has, with as many
// pages as the neediest wants. The paged group comes first.
void merge_groups(std::vector<CacheSpec>& groups, std::span<const CacheSpec> others);

// `groups` has this rank's wanted groups merged into it. Unless there is one group of keys and nothing else, the block
// size is rounded up to whole tiles, since pages of different groups cannot share a tile.
PageLayout lay_out_pages(const std::vector<CacheDemand>& demands, int block_size, std::vector<CacheSpec> groups);

}  // namespace talus::nn
