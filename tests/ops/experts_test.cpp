#include <algorithm>

#include "ops/estimated_weight.h"

namespace talus::test {
namespace {

constexpr int kChosenExperts = 3;

struct ExpertsKind {
  WeightFormat format = kBfloat16;
  SwigluClamp clamp;
  bool biased = false;
};

// The rank holds experts [first, first + count). `chosen` has kChosenExperts ids for each token.
void expect_accurate_experts(const DeviceOptions& device, const std::vector<int32_t>& chosen, int first, int count,
                             Activation activation, const ExpertsKind& kind = {}) {
  constexpr int kHidden = 72;
  constexpr int kInner = 21;
  OpRig rig(device);
  const auto gate_up =
      load_estimated(rig, device, {.rows = kInner, .cols = kHidden, .count = count, .paired = true}, kind.format);
  const auto down = load_estimated(rig, device, {.rows = kHidden, .cols = kInner, .count = count}, kind.format);
  const Rows rows = rig.rows(static_cast<int>(chosen.size()) / kChosenExperts);
  const Tensor experts = rig.tensor(rows, kChosenExperts, chosen);
  const Tensor weights = rig.random_tensor(rows, kChosenExperts);
  const Tensor in = rig.random_tensor(rows, kHidden);
  const Tensor out = rig.random_tensor(rows, kHidden);

  const Values gate_up_bias = rig.normal(static_cast<size_t>(count) * 2 * kInner, kind.biased ? 0.5f : 0);
  const Values down_bias = rig.normal(static_cast<size_t>(count) * kHidden, kind.biased ? 0.5f : 0);

  const Values inputs = rig.read(in);
  const Values scales = rig.read(weights);
  Estimates expected = exactly(rig.read(out).data(), static_cast<int>(inputs.size()));
  for (size_t choice = 0; choice < chosen.size(); ++choice) {
    const int expert = chosen[choice] - first;
    if (expert < 0 || expert >= count) continue;
    const size_t row = choice / kChosenExperts * kHidden;
    Estimates sums = gate_up.matrices[expert].times(exactly(&inputs[row], kHidden));
    for (int i = 0; kind.biased && i < 2 * kInner; ++i)
      sums[i] = sums[i] + Estimate{gate_up_bias[expert * 2 * kInner + i]};
    Estimates inner;
    for (int i = 0; i < kInner; ++i) inner.push_back(gated(activation, kind.clamp, sums[i], sums[kInner + i]));
    Estimates results = down.matrices[expert].times(inner);
    for (int i = 0; kind.biased && i < kHidden; ++i)
      results[i] = results[i] + Estimate{down_bias[expert * kHidden + i]};
    for (int i = 0; i < kHidden; ++i) expected[row + i] = expected[row + i] + results[i] * Estimate{scales[choice]};
  }

  rig.run(LocalIdsOp{experts, experts, first, count});
  rig.run(ExpertsOp{in, out, experts, weights, gate_up.loaded, down.loaded, activation, kind.clamp,
                    kind.biased ? rig.copy_in(gate_up_bias) : nullptr, kind.biased ? rig.copy_in(down_bias) : nullptr});
  // There are two products in a row.
  expect_within_rounding(rig.read(out), expected, 2 * noticeable_error(rounding_of(device, kind.format, kHidden)));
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

TEST_P(OpTest, ExpertsWithBiasesAndAClampedGateInMxfp4) {
  const ExpertsKind kind{kMxfp4, {0.75f, 1.702f, 1}, true};
  expect_accurate_experts({.name = "reference"}, random_experts(5), 0, 7, Activation::silu, kind);
  for (const int tokens : {1, 70}) {
    expect_accurate_experts(options(Precision::float32), random_experts(tokens), 0, 7, Activation::silu, kind);
    expect_accurate_experts(options(Precision::fast), random_experts(tokens), 2, 4, Activation::silu, kind);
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

// softplus(log(exp(y) - 1)) is y, so the experts' scores are 1, 2, 3 and 10.
TEST_P(OpTest, RoutingByTokenAndBySquareRootsOfSoftplus) {
  OpRig rig(options(Precision::fast));
  const Rows rows = rig.rows(2);
  Values scores = {1, 4, 9, 100, 1, 4, 9, 100};
  for (float& score : scores) score = static_cast<float>(std::log(std::expm1(double{score})));
  const Tensor logits = rig.tensor(rows, 4, scores);
  const Tensor experts = rig.tensor<int32_t>(rows, 3);
  const Tensor weights = rig.tensor(rows, 3);
  const auto expect = [&](const Values& ids, const Values& shares) {
    EXPECT_EQ(rig.read(experts), ids);
    const Values found = rig.read(weights);
    for (size_t i = 0; i < shares.size(); ++i) EXPECT_NEAR(found[i], shares[i], 1e-5);
  };
  const float* const table = rig.copy_in(Values{2, 0, 1, 0, 1, 2, 0, 3, 0});
  rig.run(RouteByTokenOp{logits, rig.tensor<int32_t>(rows, 1, {2, 0}), experts, weights, table, 12});
  expect({0, 3, -1, 2, 0, 1}, {2, 10, 0, 6, 2, 4});
  rig.run(RouteOp{logits, experts, weights, nullptr, {.score = RouterScore::sqrt_softplus}});
  expect({3, 2, 1, 3, 2, 1}, {10, 3, 2, 10, 3, 2});
}

}  // namespace
}  // namespace talus::test
