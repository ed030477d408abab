#include "nn/page_layout.h"

#include <algorithm>
#include <set>

#include "base/numeric.h"
#include "device/cache.h"

namespace talus::nn {
namespace {

constexpr size_t kTileAlignment = 64;
// Larger tiles mean fewer pages to keep track of, so the largest that leaves no more than this unused is chosen.
constexpr double kTolerableWaste = 0.1;

bool holds(const CacheSpec& group, const CacheDemand& demand) {
  return group.kind == demand.kind && group.window == demand.window;
}

PageLayout empty_layout(size_t demands, int block_size, std::vector<CacheSpec> groups) {
  const bool one_layout = groups.size() == 1 && groups[0].kind != CacheSpec::Kind::state;
  return {std::move(groups), one_layout ? block_size : round_up(block_size, kTileSlots), 0,
          std::vector<CachePlace>(demands)};
}

class Packer {
 public:
  Packer(const std::vector<CacheDemand>& demands, PageLayout& layout) : demands_(demands), layout_(layout) {
    for (const CacheDemand& demand : demands) {
      least_tile_ = std::max(least_tile_, round_up(demand.piece_bytes, kTileAlignment));
    }
  }

  // Places the group's caches one after another in tiles of this size, and returns the pages that a block then takes.
  int pack(int group, size_t tile_bytes) {
    const CacheSpec& spec = layout_.groups[group];
    const bool state = spec.kind == CacheSpec::Kind::state;
    int tile = 0;
    size_t used = 0;
    for (size_t i = 0; i < demands_.size(); ++i) {
      const CacheDemand& demand = demands_[i];
      if (!holds(spec, demand)) continue;
      if (state) used = round_up(used, demand.piece_bytes);
      if (used + demand.piece_bytes > tile_bytes) {
        ++tile;
        used = 0;
      }
      layout_.places[i] = {group, tile, used};
      const size_t per_tile = tile_bytes / demand.piece_bytes;
      const size_t last = used / demand.piece_bytes + demand.pieces - 1;
      tile += state ? static_cast<int>(last / per_tile) : 0;
      used = (state ? last % per_tile * demand.piece_bytes : used) + demand.piece_bytes;
    }
    return state ? ceil_div(tile + 1, layout_.block_size / kTileSlots) : tile + 1;
  }

  // The sizes worth trying are those that hold the first few caches of some group exactly.
  size_t preferred_tile() {
    std::set<size_t, std::greater<>> sizes;
    std::vector<size_t> totals(layout_.groups.size());
    size_t state_bytes = 0;
    for (const CacheDemand& demand : demands_) {
      const auto group = std::ranges::find_if(layout_.groups, [&](const auto& spec) { return holds(spec, demand); });
      if (demand.kind == CacheSpec::Kind::state) {
        state_bytes += round_up(demand.piece_bytes * (demand.pieces + 1), kTileAlignment);
      } else {
        sizes.insert(std::max(totals[group - layout_.groups.begin()] += demand.piece_bytes, least_tile_));
      }
    }
    const auto waste = [&](size_t tile_bytes) {
      double worst = kTolerableWaste;
      for (int group = 0; group < std::ssize(totals); ++group) {
        const auto taken = static_cast<double>(pack(group, tile_bytes) * tile_bytes);
        if (totals[group] > 0) worst = std::max(worst, 1 - static_cast<double>(totals[group]) / taken);
      }
      return worst;
    };
    return sizes.empty() ? state_bytes : std::ranges::min(sizes, {}, waste);
  }

  // No larger than `enough`, in which every group fits its pages.
  size_t smallest_tile(size_t enough) {
    const auto fits = [&](size_t tile_bytes) {
      for (int group = 0; group < std::ssize(layout_.groups); ++group) {
        if (pack(group, tile_bytes) > layout_.groups[group].pages_per_block) return false;
      }
      return true;
    };
    for (size_t low = least_tile_; low < enough;) {
      const size_t middle = (low + enough) / 2 / kTileAlignment * kTileAlignment;
      fits(middle) ? enough = middle : low = middle + kTileAlignment;
    }
    return enough;
  }

 private:
  const std::vector<CacheDemand>& demands_;
  PageLayout& layout_;
  size_t least_tile_ = 0;  // holds any one piece
};

}  // namespace

std::vector<CacheSpec> wanted_groups(const std::vector<CacheDemand>& demands, int block_size) {
  std::vector<CacheSpec> groups;
  for (const CacheDemand& demand : demands) merge_groups(groups, std::vector{CacheSpec{demand.kind, demand.window}});
  PageLayout layout = empty_layout(demands.size(), block_size, groups);
  Packer packer(demands, layout);
  const size_t preferred = packer.preferred_tile();
  for (int group = 0; group < std::ssize(groups); ++group)
    groups[group].pages_per_block = packer.pack(group, preferred);
  return groups;
}

void merge_groups(std::vector<CacheSpec>& groups, std::span<const CacheSpec> others) {
  const auto key = [](const CacheSpec& group) { return std::pair(group.kind, group.window); };
  for (const CacheSpec& other : others) {
    auto place = std::ranges::lower_bound(groups, key(other), {}, key);
    if (place == groups.end() || key(*place) != key(other)) place = groups.insert(place, other);
    place->pages_per_block = std::max(place->pages_per_block, other.pages_per_block);
  }
}

PageLayout lay_out_pages(const std::vector<CacheDemand>& demands, int block_size, std::vector<CacheSpec> groups) {
  PageLayout layout = empty_layout(demands.size(), block_size, std::move(groups));
  Packer packer(demands, layout);
  layout.tile_bytes = packer.smallest_tile(packer.preferred_tile());
  for (int group = 0; group < std::ssize(layout.groups); ++group) packer.pack(group, layout.tile_bytes);
  return layout;
}

}  // namespace talus::nn
