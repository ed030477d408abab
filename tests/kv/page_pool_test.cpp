#include "kv/page_pool.h"

#include <gmock/gmock.h>

namespace talus::test {
namespace {

std::vector<PageId> pages_of(const PagePool& pool, BlockId block) {
  std::vector<PageId> pages;
  for (PageId page = block; page != kNoBlock; page = pool.next_page(page)) pages.push_back(page);
  return pages;
}

TEST(PagePool, HandsOutFreeThenSpareThenFreshThenKeptPages) {
  std::vector<BlockId> evicted;
  PagePool pool(5, [&](BlockId block) { evicted.push_back(block); });
  const BlockId head = pool.allocate(1), tail = pool.allocate(1), spare = pool.allocate(1), plain = pool.allocate(1);
  pool.set_retention(head, Retention::kept);
  pool.set_retention(tail, Retention::kept);
  pool.set_retention(spare, Retention::spare);
  for (const BlockId block : {tail, head, spare, plain}) pool.release(block);
  EXPECT_EQ(pool.available(), 5);

  EXPECT_THAT(pages_of(pool, pool.allocate(5)), testing::ElementsAre(plain, spare, 4, tail, head));
  EXPECT_THAT(evicted, testing::ElementsAre(spare, tail, head));
}

TEST(PagePool, EvictingABlockReturnsAllOfItsPages) {
  PagePool pool(3, [](BlockId) {});
  const BlockId large = pool.allocate(3);
  const WeakBlock weak = pool.weak(large);
  pool.set_retention(large, Retention::kept);
  pool.release(large);
  EXPECT_TRUE(pool.exists(weak));

  const std::vector<BlockId> small = {pool.allocate(1), pool.allocate(1), pool.allocate(1)};
  EXPECT_THAT(small, testing::UnorderedElementsAre(0, 1, 2));
  EXPECT_FALSE(pool.exists(weak));
  EXPECT_THAT(pages_of(pool, large), testing::ElementsAre(large));
}

TEST(PagePool, ABlockIsUsedUntilItsLastReferenceGoesAndThenRestsLast) {
  PagePool pool(4, [](BlockId) {});
  const BlockId first = pool.allocate(2), second = pool.allocate(2);
  for (const BlockId block : {first, second}) {
    pool.set_retention(block, Retention::kept);
    pool.release(block);
  }
  pool.retain(first);
  pool.retain(first);
  pool.release(first);
  EXPECT_EQ(pool.used(), 2);
  pool.release(first);
  EXPECT_EQ(pool.used(), 0);
  EXPECT_THAT(pages_of(pool, pool.allocate(2)), testing::UnorderedElementsAre(2, 3));
}

}  // namespace
}  // namespace talus::test
