#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "ops/paged_run.h"

namespace talus::test {
namespace {

struct BlockShape {
  int length;
  int top_k;
  int recent;
  int lists;  // one, or one for each KV head
  int heads = 6;
  int kv_heads = 2;
  int dim = 24;
  int index_dim = 11;
};

// The indexer's inputs are small whole numbers, so that scores are exact in every precision, and often tie.
Values run_blocks(OpRig& rig, const BlockShape& shape, const Feeding& feeding, bool return_lists = false) {
  PagedRun run(rig, feeding);
  const KvCache cache = rig.paged(KvCache{run.placement(), shape.kv_heads, shape.dim}, run.slots());
  const IndexKeyCache index_cache = rig.paged(IndexKeyCache{run.placement(), shape.index_dim}, run.slots());
  const auto queries = run.random_inputs(shape.heads * shape.dim);
  const auto keys = run.random_inputs(shape.kv_heads * shape.dim);
  const auto values = run.random_inputs(shape.kv_heads * shape.dim);
  auto index_keys = run.random_inputs(shape.index_dim);
  auto index_queries = run.random_inputs(shape.lists * shape.index_dim);
  for (PagedRun::Inputs* inputs : {&index_keys, &index_queries}) {
    for (Values& all : inputs->sequences) {
      std::ranges::transform(all, all.begin(), [](float x) { return std::round(x); });
    }
  }
  const auto store = [&] {
    if (!return_lists) rig.run(StoreKvOp{run.step_rows(keys), run.step_rows(values), cache, run.metadata()});
    rig.run(StoreIndexKeysOp{run.step_rows(index_keys), index_cache, run.metadata()});
  };
  return run.run(store, [&] {
    const BlockSelection selection{rig.tensor<int32_t>(run.rows(), shape.lists * shape.top_k), shape.length,
                                   shape.top_k, shape.recent};
    rig.run(SelectBlocksOp{run.step_rows(index_queries), selection, index_cache, run.metadata()});
    if (return_lists) return rig.read(selection.lists);
    const Tensor out = rig.tensor(run.rows(), shape.heads * shape.dim);
    rig.run(BlockAttentionOp{run.step_rows(queries), out, selection, cache, run.metadata(), 0.3f});
    return rig.read(out);
  });
}

// Blocks that are whole tiles, parts of one, and neither. Some tokens see more than one segment of 256 keys.
TEST_P(OpTest, AttentionOverSelectedBlocks) {
  DeviceOptions int8_cache = options(Precision::fast);
  int8_cache.int8_cache = true;
  for (const BlockShape& shape : {BlockShape{32, 8, 1, 2}, BlockShape{4, 66, 0, 1}, BlockShape{7, 3, 8, 2}}) {
    SCOPED_TRACE(shape.length);
    for (const Feeding& feeding : {Feeding{{1, 5, 38}, 6, 5}, Feeding{{353}, 2, 1, 32}, Feeding{{300}, 2, 2, 5}}) {
      const auto scenario = [&](OpRig& rig) { return run_blocks(rig, shape, feeding); };
      expect_matches_reference(options(Precision::float32), 3e-5, scenario);
      expect_matches_reference(options(Precision::fast), 0.02, scenario);
      expect_matches_reference(int8_cache, 0.2, scenario);
    }
  }
}

// MiniMax-M3's and Qwen4's with fewer blocks, and then more heads in a group than a kernel takes at once.
TEST_P(OpTest, SelectedBlocksAtPublishedWidths) {
  for (const BlockShape& shape : {BlockShape{128, 1, 1, 2, 32, 2, 128, 128}, BlockShape{4, 20, 0, 1, 12, 1, 256},
                                  BlockShape{8, 3, 1, 2, 140, 2, 8}}) {
    expect_matches_reference(options(Precision::fast), 0.04, [&](OpRig& rig) {
      return run_blocks(rig, shape, {{270}, 2, 2});
    });
  }
}

TEST_P(OpTest, BlockSelectionBreaksTiesByPosition) {
  for (const BlockShape& shape : {BlockShape{3, 5, 1, 9}, BlockShape{40, 2, 41, 2, 6, 2, 24, 40}}) {
    for (const Feeding& feeding : {Feeding{{20, 170}, 12, 7}, Feeding{{300}, 2, 1, 24}}) {
      for (const Precision precision : {Precision::fast, Precision::float32}) {
        expect_matches_reference(options(precision), 0,
                                 [&](OpRig& rig) { return run_blocks(rig, shape, feeding, true); });
      }
    }
  }
}

// With equal scores the output is the mean of the values seen, and each value is its own position. Blocks are pairs,
// and one is kept: that with the largest index key, although the next has the larger sum.
TEST_P(OpTest, ATokenSeesItsBestBlockAndItsRecentKeys) {
  const auto means = [&](int recent) {
    OpRig rig(options(Precision::float32));
    PagedRun run(rig, {{7}, 7, 7});
    const KvCache cache = rig.paged(KvCache{run.placement(), 1, 1}, run.slots());
    const IndexKeyCache index_cache = rig.paged(IndexKeyCache{run.placement(), 1}, run.slots());
    const PagedRun::Inputs positions{1, {{0, 1, 2, 3, 4, 5, 6}}};
    const auto store = [&] {
      rig.run(StoreKvOp{run.step_rows(positions), run.step_rows(positions), cache, run.metadata()});
      rig.run(StoreIndexKeysOp{run.step_rows({1, {{-5, -5, -9, -1, -2, -2, 7}}}), index_cache, run.metadata()});
    };
    return run.run(store, [&] {
      const BlockSelection selection{rig.tensor<int32_t>(run.rows(), 1), 2, 1, recent};
      const Tensor out = rig.tensor(run.rows(), 1);
      rig.run(SelectBlocksOp{rig.tensor(run.rows(), 1, Values(7, 1)), selection, index_cache, run.metadata()});
      rig.run(BlockAttentionOp{rig.tensor(run.rows(), 1, Values(7)), out, selection, cache, run.metadata(), 1});
      return rig.read(out);
    });
  };
  const auto near = [](const Values& expected) { return testing::Pointwise(testing::FloatNear(1e-5f), expected); };
  EXPECT_THAT(means(0), near({0, 0.5f, 1, 2.5f, 3, 2.5f, 11 / 3.0f}));
  EXPECT_THAT(means(1), near({0, 0.5f, 1, 1.5f, 3, 3.5f, 11 / 3.0f}));
}

TEST_P(OpTest, BlockAttentionBitsIgnoreChunksPagesAndThreads) {
  for (const BlockShape& shape : {BlockShape{16, 17, 1, 2, 2}, BlockShape{4, 70, 0, 1, 2}}) {
    const auto results = [&](int threads, int chunk, int block_size) {
      DeviceOptions device = options(same_bits_precision());
      device.threads = threads;
      return result_of(device, [&](OpRig& rig) { return run_blocks(rig, shape, {{340}, 8, chunk, block_size}); });
    };
    const Values whole = results(1, 8, 16);
    EXPECT_EQ(results(3, 1, 32), whole);
    EXPECT_EQ(results(2, 5, 3), whole);
  }
}

}  // namespace
}  // namespace talus::test
