#include <algorithm>

#include "ops/estimated_weight.h"

namespace talus::test {
namespace {

constexpr int kChosenExperts = 3;

// The rank holds experts [first, first + count). `chosen` has kChosenExperts ids for each token.
void expect_accurate_experts(const DeviceOptions& device, const std::vector<int32_t>& chosen, int first, int count,
                             Activation activation) {
  constexpr int kHidden = 72;
  constexpr int kInner = 21;
  OpRig rig(device);
  const auto gate_up =
      load_estimated(rig, device, {.rows = kInner, .cols = kHidden, .count = count, .paired = true}, kBfloat16);
  const auto down = load_estimated(rig, device, {.rows = kHidden, .cols = kInner, .count = count}, kBfloat16);
  const Rows rows = rig.rows(static_cast<int>(chosen.size()) / kChosenExperts);
  const Tensor experts = rig.tensor(rows, kChosenExperts, chosen);
  const Tensor weights = rig.random_tensor(rows, kChosenExperts);
  const Tensor in = rig.random_tensor(rows, kHidden);
  const Tensor out = rig.random_tensor(rows, kHidden);

  const Values inputs = rig.read(in);
  const Values scales = rig.read(weights);
  Estimates expected = exactly(rig.read(out).data(), static_cast<int>(inputs.size()));
  for (size_t choice = 0; choice < chosen.size(); ++choice) {
    const int expert = chosen[choice] - first;
    if (expert < 0 || expert >= count) continue;
    const size_t row = choice / kChosenExperts * kHidden;
    const Estimates sums = gate_up.matrices[expert].times(exactly(&inputs[row], kHidden));
    Estimates inner;
    for (int i = 0; i < kInner; ++i) inner.push_back(activated(activation, sums[i]) * sums[kInner + i]);
    const Estimates results = down.matrices[expert].times(inner);
    for (int i = 0; i < kHidden; ++i) expected[row + i] = expected[row + i] + results[i] * Estimate{scales[choice]};
  }

  rig.run(LocalIdsOp{experts, experts, first, count});
  rig.run(ExpertsOp{in, out, experts, weights, gate_up.loaded, down.loaded, activation});
  // There are two products in a row.
  expect_within_rounding(rig.read(out), expected, 2 * noticeable_error(rounding_of(device, kBfloat16, kHidden)));
}

std::vector<int32_t> random_experts(int tokens) {
  std::mt19937 random(tokens);
  std::vector<int32_t> chosen;
  for (int token = 0; token < tokens; ++token) {
    chosen.insert(chosen.end(), {static_cast<int>(4 + random() % 3), 0, static_cast<int>(2 + random() % 2)});
  }
  return chosen;
}

TEST(ReferenceDevice, Experts) {
  expect_accurate_experts({.name = "reference"}, random_experts(9), 0, 7, Activation::gelu_tanh);
}

TEST_P(OpTest, Experts) {
  for (const int tokens : {1, 23, 70}) {
    const std::vector<int32_t> chosen = random_experts(tokens);
    for (const Activation activation : {Activation::silu, Activation::gelu_tanh}) {
      expect_accurate_experts(options(Precision::float32), chosen, 0, 7, activation);
    }
    expect_accurate_experts(options(Precision::fast), chosen, 0, 7, Activation::gelu_tanh);
    expect_accurate_experts(options(Precision::fast, Quantization::int8), chosen, 0, 7, Activation::silu);
  }
}

TEST_P(OpTest, AShardSkipsOtherRanksExperts) {
  // Both of the rank's experts for every token; two, none and one of them; and none at all.
  using Ids = std::vector<int32_t>;
  for (const Ids& chosen :
       {Ids{3, 2, 0, 2, 4, 3, 5, 3, 2}, Ids{3, 2, 0, 0, 4, 1, 5, 3, 4}, Ids{0, 1, 4, 5, 4, 1, 0, 5, 4}}) {
    expect_accurate_experts(options(Precision::float32), chosen, 2, 2, Activation::silu);
    expect_accurate_experts(options(Precision::fast, Quantization::int8), chosen, 2, 2, Activation::silu);
  }
}

}  // namespace
}  // namespace talus::test
