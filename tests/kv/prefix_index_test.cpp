#include "kv/prefix_index.h"

#include <gtest/gtest.h>

namespace talus::test {
namespace {

class PrefixIndexTest : public testing::Test {
 protected:
  BlockId rest(int group, Retention retention) {
    const BlockId block = pool_.allocate(1);
    index_.insert(group, key_, block, retention);
    pool_.release(block);
    return block;
  }

  const PrefixKey key_ = root_key("a");
  PagePool pool_{2, [this](BlockId block) { index_.erase(block); }};
  PrefixIndex index_{pool_};
};

TEST_F(PrefixIndexTest, FindsABlockByGroupAndKeyUntilItIsEvicted) {
  const BlockId first = rest(0, Retention::kept), second = rest(1, Retention::kept);
  EXPECT_EQ(index_.find(0, key_), first);
  EXPECT_EQ(index_.find(0, root_key("b")), kNoBlock);
  pool_.allocate(1);
  EXPECT_EQ(index_.find(0, key_), kNoBlock);
  EXPECT_EQ(index_.find(1, key_), second);
}

TEST_F(PrefixIndexTest, ARecomputedBlockFreesTheOldCopyAndInheritsItsRetention) {
  const BlockId old = rest(0, Retention::kept), recomputed = rest(0, Retention::spare);
  EXPECT_EQ(pool_.retention(recomputed), Retention::kept);
  EXPECT_EQ(pool_.allocate(1), old);
  EXPECT_EQ(index_.find(0, key_), recomputed);
}

}  // namespace
}  // namespace talus::test
