#include "kv/cache_policy.h"

namespace talus {
namespace {

// Full attention. A sequence holds a block for all of its positions, and a hit needs every block before it.
class PagedPolicy final : public CachePolicy {
 public:
  using CachePolicy::CachePolicy;

  int longest_hit(PrefixKeys keys) const override { return longest_match(keys, 0); }

  int longest_match(PrefixKeys keys, int hit) const override {
    while (hit < std::ssize(keys) && find(keys[hit]) != kNoBlock) ++hit;
    return hit;
  }

  int pages_to_start(PrefixKeys hit, int positions) const override {
    return (blocks_for(positions) - count_in_use(hit)) * pages_per_block();
  }

  void claim(BlockTable& table, PrefixKeys keys, int& /*extra_pages*/) override {
    hold(table, keys.first(table.landmarks.hit), 0);
  }

  // Taking the whole prompt's blocks now keeps a long prompt from being preempted when it is nearly computed.
  void start(BlockTable& table, int positions) override { grow(table, blocks_lacking(table, positions)); }

  int advance(BlockTable& table, PrefixKeys /*keys*/, int /*cached*/, int positions) override {
    return blocks_lacking(table, positions);
  }

  // Blocks are findable before they are written, since this step writes them before any sequence reads them.
  void commit(BlockTable& table, PrefixKeys keys, int /*cached*/, int end) override { publish(table, keys, end); }

  int quiet_positions(const BlockTable& table) const override {
    const int reach = table.end() * group_.block_size;
    return group_.prefix_caching ? std::min(reach, (table.published + 1) * group_.block_size - 1) : reach;
  }

  void release(BlockTable& table, PrefixKeys keys, int computed) override {
    publish(table, keys, computed);
    // Tails are evicted first, since a block is of no use without those before it.
    for (; !table.blocks.empty(); table.blocks.pop_back()) group_.pool.release(table.blocks.back());
  }

 private:
  void publish(BlockTable& table, PrefixKeys keys, int written) {
    for (; can_publish(table, keys, written); ++table.published) {
      group_.index.insert(group_.id, keys[table.published], table.at(table.published), Retention::kept);
    }
  }
};

}  // namespace

std::unique_ptr<CachePolicy> make_paged_policy(const CacheGroup& group) { return std::make_unique<PagedPolicy>(group); }

}  // namespace talus
