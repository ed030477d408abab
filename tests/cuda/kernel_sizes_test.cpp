#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <random>

#include "backends/factory.h"
#include "runtime/batch_builder.h"

// Sizes at which a CUDA kernel takes another shape, and which the op suite does not reach.
namespace talus::test {
namespace {

template <class T>
Buffer upload_values(Device& device, const std::vector<T>& values) {
  Buffer buffer = device.allocate_mirrored(values.size() * sizeof(T));
  std::ranges::copy(values, reinterpret_cast<T*>(buffer.host));
  device.upload(buffer, buffer.bytes);
  return buffer;
}

std::vector<float> download_floats(Device& device, const Buffer& buffer) {
  device.download(buffer, buffer.bytes);
  return {reinterpret_cast<float*>(buffer.host), reinterpret_cast<float*>(buffer.host + buffer.bytes)};
}

// The outputs of one head that continues from a random state, and then the state that it stores.
std::vector<float> delta_rule_results(const char* device_name, int key_dim) {
  constexpr int kCached = 5;
  constexpr int kTokens = 19;
  const auto device = make_device({.name = device_name});
  std::mt19937 random(3);
  const auto random_floats = [&](int count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution(-0.2f, 0.2f)(random);
    return upload_values(*device, values);
  };
  BatchBuilder builder(*device, {1, kTokens, kCached + kTokens});
  builder.allocate(std::array{CacheSpec{CacheSpec::Kind::state}}, kTileSlots);
  builder.clear();
  builder.add({.cached = kCached,
               .tokens = std::array<Token, kTokens>{},
               .tables = std::array{PageTable{{0}}},
               .state_length = kCached,
               .settled_length = kCached + kTokens - 2});
  builder.upload();

  const DeltaShape shape{1, 1, key_dim, 20};
  const int piece_floats = key_dim * DeltaShape::kPieceCols;
  const Buffer state = random_floats(piece_floats);
  const Buffer queries = random_floats(kTokens * key_dim);
  const Buffer updates = random_floats(kTokens * shape.beta_column(1));
  const Buffer out = random_floats(kTokens * shape.value_dim);
  const auto tensor = [&](const Buffer& buffer) {
    const auto cols = static_cast<int>(buffer.bytes / sizeof(float) / kTokens);
    return Tensor{buffer.device, DType::float32, builder.metadata().token_rows(kTokens), cols, cols};
  };
  const StateCache cache{{.data = state.device}, 1, piece_floats, 0, 1};
  const DeltaRuleOp op{tensor(queries), tensor(updates), tensor(out), shape, cache, {}, &builder.metadata()};
  device->launch({"delta_rule", op, nullptr});

  std::vector<float> results = download_floats(*device, out);
  std::ranges::copy(download_floats(*device, state), std::back_inserter(results));
  return results;
}

TEST(CudaKernelSizes, TheDeltaRuleOnEveryNumberOfWarps) {
  for (const int key_dim : {32, 33, 65, 129, 256}) {
    EXPECT_THAT(delta_rule_results("cuda", key_dim),
                testing::Pointwise(testing::FloatNear(1e-7f), delta_rule_results("reference", key_dim)))
        << key_dim;
  }
}

// Each page is more runs than the shim's grid has blocks, and its last run is partial.
TEST(CudaKernelSizes, LargePagesAreCopiedWhole) {
  constexpr size_t kPageFloats = 70'000;
  const auto device = make_device({.name = "cuda"});
  std::vector<float> expected(5 * kPageFloats);
  std::iota(expected.begin(), expected.end(), 0.0f);
  const Buffer pool = upload_values(*device, expected);
  const Buffer live = upload_values<int32_t>(*device, {2});
  const Buffer pairs = upload_values<int32_t>(*device, {4, 0, 1, 2, 1, 3});  // the last pair is padding
  const Tensor rows{pairs.device, DType::int32, {3, reinterpret_cast<int32_t*>(live.device)}, 2, 2};
  device->launch({"copy_pages", CopyPagesOp{rows, {.data = pool.device}, kPageFloats * sizeof(float)}, nullptr});

  std::copy_n(&expected[4 * kPageFloats], kPageFloats, expected.data());
  std::copy_n(&expected[kPageFloats], kPageFloats, &expected[2 * kPageFloats]);
  EXPECT_TRUE(download_floats(*device, pool) == expected);
}

}  // namespace
}  // namespace talus::test
