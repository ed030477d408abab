#include "weights/expert_layouts.h"

#include <numeric>

#include "checkpoint/checkpoint_files.h"

namespace talus::test {
namespace {

using testing::ElementsAre;
using enum ExpertReader::Projection;

TensorToWrite counting_from_zero(const std::string& name, const std::string& shape, int size) {
  std::vector<float> values(size);
  std::iota(values.begin(), values.end(), 0.0f);
  return {name, "F32", shape, bytes_of(values)};
}

// Two experts of width 2 on a hidden size of 4, so that gate_up_proj alone does not show the order of its axes.
TEST(StackedExperts, EachLayerHasItsOwnLayout) {
  const Checkpoint checkpoint = CheckpointFolder().open_with({
      counting_from_zero("a.gate_up_proj", "2, 4, 4", 32),
      counting_from_zero("a.down_proj", "2, 4, 2", 16),
      counting_from_zero("b.gate_up_proj", "2, 4, 4", 32),
      counting_from_zero("b.down_proj", "2, 2, 4", 16),
      counting_from_zero("c.1.w.weight", "2, 4", 8),
  });
  const auto read = [&](const char* module, ExpertReader::Projection projection, int count = 2) {
    return values_of(ExpertReader(*checkpoint.tensors, module, {count, 2, 4}).read(1, projection, "w"));
  };
  EXPECT_THAT(read("a", gate), ElementsAre(16, 17, 18, 19, 20, 21, 22, 23));
  EXPECT_THAT(read("a", up), ElementsAre(24, 25, 26, 27, 28, 29, 30, 31));
  EXPECT_THAT(read("a", down), ElementsAre(8, 9, 10, 11, 12, 13, 14, 15));
  EXPECT_THAT(read("b", gate), ElementsAre(16, 20, 24, 28, 17, 21, 25, 29));
  EXPECT_THAT(read("b", up), ElementsAre(18, 22, 26, 30, 19, 23, 27, 31));
  EXPECT_THAT(read("b", down), ElementsAre(8, 12, 9, 13, 10, 14, 11, 15));
  EXPECT_THAT(read("c", up), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  expect_refusal([&] { read("a", gate, 3); }, {"a.gate_up_proj", "[2, 4, 4]", "[3, 4, 4]"});
}

// Every code is 1. With a width of 3 and blocks of 2, one block holds both gate's last row and up's first.
TEST(StackedExperts, Fp8ScalesAreStackedAlike) {
  const auto ones = [](const char* name, const char* shape, int size) {
    return TensorToWrite{name, "F8_E4M3", shape, std::string(size, 0x38)};
  };
  const Checkpoint checkpoint =
      CheckpointFolder(R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 2]})")
          .open_with(
              {ones("a.gate_up_proj", "2, 6, 3", 36), counting_from_zero("a.gate_up_proj_scale_inv", "2, 3, 2", 12),
               ones("b.gate_up_proj", "2, 3, 6", 36), counting_from_zero("b.gate_up_proj_scale_inv", "2, 2, 3", 12),
               ones("b.down_proj", "2, 3, 3", 18), counting_from_zero("b.down_proj_scale_inv", "1, 2, 2", 4)});
  const auto read = [&](const char* module, ExpertReader::Projection projection) {
    return values_of(ExpertReader(*checkpoint.tensors, module, {2, 3, 3}).read(1, projection, ""));
  };
  EXPECT_THAT(read("a", gate), ElementsAre(6, 6, 7, 6, 6, 7, 8, 8, 9));
  EXPECT_THAT(read("a", up), ElementsAre(8, 8, 9, 10, 10, 11, 10, 10, 11));
  EXPECT_THAT(read("b", up), ElementsAre(7, 7, 10, 8, 8, 11, 8, 8, 11));
  expect_refusal([&] { read("b", down); }, {"b.down_proj_scale_inv", "stack of 2"});
}

}  // namespace
}  // namespace talus::test
