#include <cmath>

#include "ops/exact_activation.h"
#include "ops/rig.h"

namespace talus::test {
namespace {

TEST_P(OpTest, ElementwiseOpsMatchTheReference) {
  for (const int cols : {1, 16, 75}) {
    expect_matches_reference(options(Precision::fast), 1e-5, [&](OpRig& rig) {
      const Rows rows = rig.rows(3);
      const Tensor x = rig.random_tensor(rows, cols);
      const Tensor y = rig.random_tensor(rows, cols);
      const Tensor out = rig.tensor(rows, cols);
      // The output is a third tensor, then the first input, then the second.
      rig.run_graph({AddOp{{out, x, y}}, ScaleOp{{out, out}, -1.5f}, GateOp{{out, x, out}, Activation::sigmoid},
                     ActivationOp{{y, y}, Activation::gelu_tanh}, AddOp{{out, out, y}}});
      return rig.read(out);
    });
  }
}

TEST_P(OpTest, ActivationsFollowTheirFormulasAtEveryMagnitude) {
  OpRig rig(options(Precision::fast));
  Values inputs = rig.normal(50, 3);
  for (const float x : {0.0f, 1e-20f, 20.0f, 87.5f, 100.0f, 1e4f, 1e15f}) inputs.insert(inputs.end(), {x, -x});
  const int cols = static_cast<int>(inputs.size());
  const Tensor in = rig.tensor(rig.rows(1), cols, inputs);
  const Tensor out = rig.tensor(in.rows, cols);
  for (const Activation activation : kActivations) {
    rig.run(ActivationOp{{out, in}, activation});
    const Values actual = rig.read(out);
    for (int i = 0; i < cols; ++i) {
      const double expected = exact_activation(activation, inputs[i]);
      EXPECT_NEAR(actual[i], expected, 1e-6 * std::abs(expected) + 1e-7) << inputs[i];
    }
  }
}

TEST_P(OpTest, SoftCapIsAScaledTanhAtEveryMagnitude) {
  OpRig rig(options(Precision::fast));
  Values inputs = rig.normal(50, 30);
  for (const float x : {0.0f, 1e-20f, 0.01f, 1300.0f, 1e4f, 1e30f}) inputs.insert(inputs.end(), {x, -x});
  const Tensor logits = rig.tensor(rig.rows(1), static_cast<int>(inputs.size()), inputs);
  rig.run(SoftCapOp{{logits, logits}, 30});
  const Values actual = rig.read(logits);
  for (size_t i = 0; i < inputs.size(); ++i)
    EXPECT_NEAR(actual[i], 30 * std::tanh(inputs[i] / 30.0), 2e-5) << inputs[i];
}

TEST_P(OpTest, ClearOverwritesNans) {
  OpRig rig(options(Precision::fast));
  const Tensor out = rig.tensor(rig.rows(2), 5, Values(10, NAN));
  rig.run(ClearOp{out});
  EXPECT_EQ(rig.read(out), Values(10));
}

}  // namespace
}  // namespace talus::test
