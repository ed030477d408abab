#include "checkpoint/checkpoint_files.h"

namespace talus::test {
namespace {

// The FP8 codes of 1, 2, -4 and 0.5.
const TensorToWrite kFp8Shard{"t.shard_1.weight", "F8_E4M3", "2, 2", "\x38\x40\xc8\x30"};

std::vector<float> second_shard_of(const std::vector<TensorToWrite>& tensors) {
  const CheckpointFolder folder;
  return values_of(folder.open_with(tensors).tensors->table_shard("t", 1, 2, 2));
}

TEST(TableShards, Fp8ShardsShareTheTablesScale) {
  EXPECT_EQ(second_shard_of({kFp8Shard, {"t.weight_scale", "F32", "1", bytes_of<float>({3})}}),
            (std::vector<float>{3, 6, -12, 1.5}));
  expect_refusal([] { second_shard_of({kFp8Shard}); }, {"t.weight_scale", "missing"});
  const TensorToWrite two_scales{"t.weight_scale", "F32", "2", bytes_of<float>({3, 4})};
  expect_refusal([&] { second_shard_of({kFp8Shard, two_scales}); }, {"t.weight_scale", "one value"});
}

TEST(TableShards, DummyWeightsTakeNoMemoryForThem) {
  const StoredMatrix shard = CheckpointFolder().open_dummy().tensors->table_shard("t", 0, 1 << 30, 4096);
  std::vector<float> last(shard.cols);
  shard.decode_row(shard.rows - 1, last.data());
  EXPECT_THAT(last, testing::Each(testing::Ne(0)));
}

}  // namespace
}  // namespace talus::test
