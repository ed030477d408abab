#include <cmath>

#include "ops/rig.h"

namespace talus::test {
namespace {

TEST_P(OpTest, StreamsCollapseAndMix) {
  for (int count = 1; count <= kMaxStreams; ++count) {
    for (const int width : {3, 150, 1100}) {
      expect_matches_reference(options(Precision::float32), 2e-5, [&](OpRig& rig) {
        const Rows rows = rig.rows(3);
        const Tensor streams = rig.random_tensor(rows, count * width);
        const Tensor weights = rig.random_tensor(rows, (2 + count) * count);
        const Tensor collapsed = rig.tensor(rows, width);
        const float* const scales = rig.copy_in(rig.normal(weights.cols));
        rig.run(StreamWeightsOp{weights, scales, rig.copy_in(rig.normal(weights.cols)), count, 3, 1e-3f});
        rig.run(CollapseStreamsOp{streams, weights.columns(0, count), collapsed});
        rig.run(MixStreamsOp{streams, weights.columns(count, weights.cols - count), collapsed});
        return rig.read(streams);
      });
    }
  }
}

TEST_P(OpTest, StreamsMatchAndTakeAnUpdate) {
  for (const int width : {3, 150, 1100}) {
    expect_matches_reference(options(Precision::float32), 2e-5, [&](OpRig& rig) {
      const Rows rows = rig.rows(3);
      const Tensor streams = rig.random_tensor(rows, 5 * width);
      const Tensor logits = rig.tensor(rows, 5);
      rig.run(MatchStreamsOp{logits, streams, rig.random_tensor(rows, streams.cols)});
      rig.run(AddToStreamsOp{streams, logits, rig.random_tensor(rows, width), 2});
      return rig.read(streams);
    });
  }
}

TEST_P(OpTest, AMatchIsASignedRootThatKeepsAwayFromZero) {
  OpRig rig(options(Precision::float32));
  const Rows rows = rig.rows(1);
  const Tensor logits = rig.tensor(rows, 4);
  rig.run(MatchStreamsOp{logits, rig.tensor(rows, 4, {2, 3, 0, -1e-9f}), rig.tensor(rows, 4, {8, -3, 5, 1})});
  const Values expected{4, -3, 0, -1e-3f};
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_FLOAT_EQ(rig.read(logits)[i], expected[i]) << i;
}

// Balancing keeps the ratio ad / bc of a 2 x 2 matrix, here 9, so it ends at p / (1 - p) = 3.
TEST_P(OpTest, StreamWeightsEndDoublyStochastic) {
  OpRig rig(options(Precision::float32));
  const float* const scales = rig.copy_in(Values(8, 2));
  const float* const biases = rig.copy_in(Values{0, 0, 0, 0, 100, 100, 0, 0});
  const float x = std::log(3.0f) / 2;
  const Tensor weights = rig.tensor(rig.rows(1), 8, {0, x, 0, x, 2 * x, 0, 0, 0});
  const Tensor head_weights = rig.tensor(rig.rows(1), 2, {x, 0});
  rig.run(StreamWeightsOp{weights, scales, biases, 2, 20, 1e-7f});
  rig.run(StreamWeightsOp{head_weights, scales, biases, 2, 20, 0.125f});
  const Values expected{0.5, 0.75, 1, 1.5, 0.75, 0.25, 0.25, 0.75};
  const Values found = rig.read(weights);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(found[i], expected[i], 1e-5) << i;
  EXPECT_NEAR(rig.read(head_weights)[0], 0.875, 1e-6);
}

}  // namespace
}  // namespace talus::test
