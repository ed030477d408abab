#include "nn/page_layout.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "device/cache.h"

namespace talus::test {
namespace {

using Kind = CacheSpec::Kind;
using nn::CacheDemand;
using nn::PageLayout;

PageLayout layout_of(const std::vector<CacheDemand>& demands, int block_size = 16) {
  return nn::lay_out_pages(demands, block_size, nn::wanted_groups(demands, block_size));
}

std::vector<CacheDemand> layers_of(int full, int windowed) {
  std::vector<CacheDemand> demands(windowed, {Kind::window, 1024, 65536});
  demands.insert(demands.end(), full, {Kind::paged, 0, 65536});
  return demands;
}

TEST(PageLayout, OneGroupIsOnePageOfAnyBlockSize) {
  const PageLayout layout = layout_of({{Kind::paged, 0, 640}, {Kind::paged, 0, 128}, {Kind::paged, 0, 640}}, 5);
  EXPECT_EQ(std::tuple(layout.groups.size(), layout.groups[0].pages_per_block, layout.block_size, layout.tile_bytes),
            std::tuple(1, 1, 5, 1408));
}

TEST(PageLayout, Gemma3sWindowLayersTakeSixPagesABlock) {
  const PageLayout layout = layout_of(layers_of(5, 29), 20);
  EXPECT_EQ(layout.tile_bytes, 5 * 65536);
  EXPECT_EQ(layout.block_size, 32);
  EXPECT_EQ(std::pair(layout.groups[0].pages_per_block, layout.groups[1].pages_per_block), std::pair(1, 6));
}

TEST(PageLayout, AStageWithOnlyAStateSpreadsItOverAsManyPagesAsTheOthers) {
  const CacheDemand state{Kind::state, 0, 16384, 64};
  std::vector<CacheSpec> groups = nn::wanted_groups({state}, 16);
  nn::merge_groups(groups, nn::wanted_groups({state, {Kind::paged, 0, 32768}}, 16));
  const PageLayout layout = nn::lay_out_pages({state}, 16, groups);
  EXPECT_EQ(std::tuple(layout.groups.size(), layout.groups[1].pages_per_block, layout.tile_bytes),
            std::tuple(2, 32, 32768));
}

TEST(PageLayout, NoMixOfEqualLayersWastesMoreThanATenth) {
  for (int full = 1; full < 30; ++full) {
    for (int windowed = 1; windowed < 60; windowed += 3) {
      const PageLayout layout = layout_of(layers_of(full, windowed));
      EXPECT_LE(0.9 * layout.groups[0].pages_per_block * layout.tile_bytes, full * 65536.01);
      EXPECT_LE(0.9 * layout.groups[1].pages_per_block * layout.tile_bytes, windowed * 65536.01);
    }
  }
}

TEST(PageLayout, EveryPieceHasBytesOfItsOwnInsideItsBlock) {
  std::mt19937 random(4);
  const auto pick = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<CacheDemand> demands;
    for (int count = pick(1, 12); count > 0; --count) {
      const int kind = pick(0, 3);
      if (kind == 0) demands.push_back({Kind::state, 0, sizeof(float) * pick(1, 400), pick(1, 20)});
      if (kind > 0) demands.push_back({kind == 1 ? Kind::paged : Kind::window, kind - 1, size_t{64} * pick(1, 20)});
    }
    const PageLayout layout = layout_of(demands, pick(1, 40));
    ASSERT_EQ(layout.tile_bytes % 64, 0);
    std::map<std::tuple<int, size_t, size_t>, size_t> ends;  // by group, tile and first byte
    for (size_t i = 0; i < demands.size(); ++i) {
      const auto [kind, window, bytes, pieces] = demands[i];
      auto [group, tile, offset] = layout.places[i];
      const CacheSpec& spec = layout.groups[group];
      ASSERT_TRUE(spec.kind == kind && spec.window == window);
      for (int piece = 0; piece < pieces; ++piece, offset += bytes) {
        if (piece > 0 && offset + bytes > layout.tile_bytes) std::tie(tile, offset) = std::pair(tile + 1, 0);
        ASSERT_LE(offset + bytes, layout.tile_bytes);
        ASSERT_LT(tile, spec.pages_per_block * (kind == Kind::state ? layout.block_size / kTileSlots : 1));
        ASSERT_TRUE(ends.emplace(std::tuple(group, tile, offset), offset + bytes).second);
      }
    }
    for (auto next = std::next(ends.begin()); next != ends.end(); ++next) {
      const auto& [place, end] = *std::prev(next);
      ASSERT_LE(std::tuple(std::get<0>(place), std::get<1>(place), end), next->first) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace talus::test
