#include <numeric>

#include "checkpoint/checkpoint_files.h"

namespace talus::test {
namespace {

TEST(DummyWeights, AreNonZeroAndScaledInEveryFormat) {
  const std::vector<std::pair<std::string, WeightFormat>> cases = {
      {R"("dtype": "float32")", kFloat32},
      {R"("dtype": "float16")", kFloat16},
      {R"("torch_dtype": "bfloat16")", kBfloat16},
      {R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})", kFp8.in_groups(128, 128)},
  };
  for (const auto& [keys, format] : cases) {
    const Checkpoint checkpoint = CheckpointFolder(keys).open_dummy();
    const StoredMatrix matrix = checkpoint.tensors->linear("mlp.gate_proj", 150, 900, false).weight;
    const std::vector<float> values = values_of(matrix);
    EXPECT_EQ(matrix.format, format);
    EXPECT_EQ(std::ranges::count(values, 0.0f), 0);
    EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / matrix.rows, 1, 0.2) << keys;
    EXPECT_FALSE(checkpoint.tensors->linear("mlp.gate", 8, 900, false).weight.format.quantized());
    EXPECT_THAT(checkpoint.tensors->floats("norm.weight", {9}), testing::Each(testing::FloatNear(1, 0.05)));
    EXPECT_THAT(checkpoint.tensors->floats("norm.bias", {9}), testing::Each(testing::FloatNear(0, 0.01)));
  }
}

TEST(DummyWeights, DependOnlyOnTheName) {
  const auto values = [](const char* module) {
    return values_of(CheckpointFolder().open_dummy().tensors->linear(module, 3, 5, false).weight);
  };
  EXPECT_EQ(values("experts.12"), values("experts.12"));
  EXPECT_NE(values("experts.12"), values("experts.21"));
}

TEST(DummyWeights, ARouterSpreadsTokensOverAllExperts) {
  constexpr int kExperts = 16;
  constexpr int kHidden = 256;
  constexpr int kTokens = 1600;
  const Checkpoint checkpoint = CheckpointFolder().open_dummy();
  const std::vector<float> router = values_of(checkpoint.tensors->linear("gate", kExperts, kHidden, false).weight);
  const std::vector<float> tokens =
      values_of(checkpoint.tensors->linear("embed_tokens", kTokens, kHidden, false).weight);
  std::vector<int> load(kExperts);
  for (auto token = tokens.begin(); token != tokens.end(); token += kHidden) {
    std::vector<float> scores;
    for (auto row = router.begin(); row != router.end(); row += kHidden) {
      scores.push_back(std::inner_product(row, row + kHidden, token, 0.0f));
    }
    ++load[std::ranges::max_element(scores) - scores.begin()];
  }
  EXPECT_GT(std::ranges::min(load), kTokens / kExperts / 2);
  EXPECT_LT(std::ranges::max(load), kTokens / kExperts * 2);
}

}  // namespace
}  // namespace talus::test
