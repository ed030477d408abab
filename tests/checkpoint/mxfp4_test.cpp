#include <numeric>

#include "checkpoint/checkpoint_files.h"
#include "weights/expert_layouts.h"

namespace talus::test {
namespace {

constexpr const char* kMxfp4Keys = R"("quantization_config": {"quant_method": "mxfp4"})";

// Two experts with one gate row and one up row each. Every row is the codes 2 and 15, which mean 1 and -6, 16 times.
std::vector<TensorToWrite> mxfp4_experts(const std::vector<uint8_t>& exponents) {
  return {{"e.gate_up_proj_blocks", "U8", "2, 2, 1, 16", std::string(64, '\xf2')},
          {"e.gate_up_proj_scales", "U8", "2, 2, 1", bytes_of(exponents)}};
}

std::vector<float> read_mxfp4_row(const std::string& keys, const std::vector<TensorToWrite>& tensors, int expert,
                                  ExpertReader::Projection projection) {
  const CheckpointFolder folder(keys, "GptOss");
  const Checkpoint checkpoint = folder.open_with(tensors);
  const ExpertReader reader(*checkpoint.tensors, "e", {.count = 2, .width = 1, .hidden_size = 32, .interleaved = true});
  return values_of(reader.read(expert, projection, ""));
}

TEST(Mxfp4, EachRowHasItsOwnPowerOfTwo) {
  using enum ExpertReader::Projection;
  for (const auto& [expert, projection, scale] :
       {std::tuple{0, gate, 1.0f}, {0, up, 0x1p-127f}, {1, gate, 0.125f}, {1, up, 0x1p100f}}) {
    const std::vector<float> row = read_mxfp4_row(kMxfp4Keys, mxfp4_experts({127, 0, 124, 227}), expert, projection);
    ASSERT_EQ(row.size(), 32);
    for (size_t col = 0; col < row.size(); ++col) EXPECT_EQ(row[col], (col % 2 == 0 ? 1 : -6) * scale);
  }
}

TEST(Mxfp4, BrokenTensorsAreRefusedByName) {
  const auto expect_refused = [](const std::string& keys, const std::vector<TensorToWrite>& tensors,
                                 const std::vector<std::string>& parts) {
    expect_refusal([&] { read_mxfp4_row(keys, tensors, 0, ExpertReader::Projection::gate); }, parts);
  };
  const std::vector<TensorToWrite> good = mxfp4_experts({127, 127, 127, 127});
  expect_refused("", good, {"e.gate_up_proj_blocks", "quantization_config"});
  expect_refused(kMxfp4Keys, mxfp4_experts({127, 255, 127, 127}), {"e.gate_up_proj_scales", "not finite"});
  expect_refused(kMxfp4Keys, {good[0]}, {"e.gate_up_proj_scales", "missing"});
  expect_refused(kMxfp4Keys, {good[0], {good[1].name, "U8", "2, 1, 1", "ab"}}, {good[1].name, "[2, 2, 1]"});
  expect_refused(kMxfp4Keys, {{good[0].name, "I8", good[0].shape, good[0].bytes}, good[1]}, {good[0].name, "I8"});
}

TEST(Mxfp4, DummyWeightsUseItForTheExpertsAlone) {
  const Checkpoint checkpoint = CheckpointFolder(kMxfp4Keys, "GptOss").open_dummy();
  const StoredMatrix expert = checkpoint.tensors->linear("mlp.experts.3.up_proj", 50, 960, false).weight;
  const std::vector<float> values = values_of(expert);
  EXPECT_EQ(expert.format, kMxfp4);
  // The scale is a power of two, so it is within a factor of √2 of the one that gives rows of norm 1.
  EXPECT_NEAR(std::log2(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / expert.rows), 0, 1.1);
  EXPECT_EQ(checkpoint.tensors->linear("self_attn.q_proj", 8, 960, false).weight.format, kBfloat16);
}

}  // namespace
}  // namespace talus::test
