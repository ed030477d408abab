#include "engine/block_pool.h"

#include <gtest/gtest.h>

namespace talus::test {
namespace {

const std::vector<Token> kFirstBlock = {1, 2};
const std::vector<Token> kSecondBlock = {3, 4};

TEST(BlockPool, HandsOutFreedThenFreshThenCachedBlocks) {
  BlockPool pool(4);
  const BlockId head = pool.allocate(), tail = pool.allocate(), plain = pool.allocate();
  const PrefixId prefix = pool.cache(head, kEmptyPrefix, kFirstBlock);
  pool.cache(tail, prefix, kSecondBlock);
  for (const BlockId block : {plain, tail, head}) pool.release(block);
  EXPECT_EQ(pool.available(), 4);

  EXPECT_EQ(pool.allocate(), plain);
  EXPECT_EQ(pool.allocate(), 3);
  EXPECT_EQ(pool.allocate(), tail);
  EXPECT_FALSE(pool.find(prefix, kSecondBlock));
  EXPECT_EQ(pool.find(kEmptyPrefix, kFirstBlock)->block, head);
}

TEST(BlockPool, FindsABlockOnlyAfterItsOwnPrefix) {
  BlockPool pool(4);
  const PrefixId prefix = pool.cache(pool.allocate(), kEmptyPrefix, kFirstBlock);
  pool.cache(pool.allocate(), prefix, kSecondBlock);
  EXPECT_TRUE(pool.find(prefix, kSecondBlock));
  EXPECT_FALSE(pool.find(kEmptyPrefix, kSecondBlock));
}

TEST(BlockPool, ARecomputedBlockKeepsItsPrefixAndFreesTheOldCopy) {
  BlockPool pool(100);
  const BlockId old = pool.allocate();
  const PrefixId prefix = pool.cache(old, kEmptyPrefix, kFirstBlock);
  pool.release(old);
  EXPECT_EQ(pool.cache(pool.allocate(), kEmptyPrefix, kFirstBlock), prefix);
  EXPECT_EQ(pool.allocate(), old);
}

}  // namespace
}  // namespace talus::test
