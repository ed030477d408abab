#include "ops/rig.h"

namespace talus::test {
namespace {

TEST_P(OpTest, PoolsExpandToTheirPositionsAndTheUnfinishedPool) {
  using Ints = std::vector<int32_t>;
  OpRig rig(options(Precision::fast));
  const Rows rows = rig.rows(4);
  const Tensor out = rig.tensor<int32_t>(rows, 11);
  rig.run(ExpandPoolsOp{rig.tensor(rows, 2, Ints{-1, -1, 0, -1, 1, 3, 0, 4}), rig.tensor(rows, 1, Ints{1, 4, 15, 22}),
                        out, 4});
  const Values expected{0, 1, -1, -1, -1, -1, -1, -1, -1, -1, -1,  //
                        0, 1, 2,  3,  4,  -1, -1, -1, -1, -1, -1,  //
                        4, 5, 6,  7,  12, 13, 14, 15, -1, -1, -1,  //
                        0, 1, 2,  3,  16, 17, 18, 19, 20, 21, 22};
  EXPECT_EQ(rig.read(out), expected);
}

}  // namespace
}  // namespace talus::test
