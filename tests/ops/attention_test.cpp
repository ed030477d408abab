#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/rig.h"
#include "runtime/batch_builder.h"

namespace talus::test {
namespace {

// Sequences whose tokens are fed a step at a time, with their blocks shuffled.
class PagedRun {
 public:
  struct Inputs {
    int cols;
    std::vector<Values> sequences;
  };

  PagedRun(OpRig& rig, std::vector<int> lengths, int block_size)
      : rig_(rig),
        lengths_(std::move(lengths)),
        cached_(lengths_.size()),
        builder_(rig.device(), {static_cast<int>(lengths_.size()), std::reduce(lengths_.begin(), lengths_.end()),
                                std::ranges::max(lengths_)}),
        blocks_each_(ceil_div(std::ranges::max(lengths_), block_size)),
        blocks_(lengths_.size() * blocks_each_),
        slots_(static_cast<int>(blocks_.size()) * block_size) {
    builder_.allocate(std::array{CacheSpec{}}, block_size);
    std::iota(blocks_.begin(), blocks_.end(), 0);
    std::ranges::shuffle(blocks_, std::mt19937(block_size));
  }

  int slots() const { return slots_; }
  const AttentionMetadata* metadata() const { return &builder_.metadata(); }
  Rows rows() const { return rows_; }

  Inputs random_inputs(int cols) {
    Inputs inputs{cols};
    for (const int length : lengths_) inputs.sequences.push_back(rig_.normal(static_cast<size_t>(length) * cols));
    return inputs;
  }

  // The current step's rows.
  Tensor step_rows(const Inputs& inputs) {
    Values rows;
    for (size_t i = 0; i < lengths_.size(); ++i) {
      const auto first = inputs.sequences[i].begin() + cached_[i] * inputs.cols;
      rows.insert(rows.end(), first, first + counts_[i] * inputs.cols);
    }
    return rig_.tensor(rows_, inputs.cols, rows);
  }

  // Fills the cache in one step up to each sequence's last `attended` tokens, then takes those `chunk` at a time.
  // Returns what `attend` gave for them, sequence by sequence.
  Values run(int attended, int chunk, const std::function<void()>& store, const std::function<Values()>& attend) {
    if (begin_step([&](int left) { return std::max(left - attended, 0); })) store();
    std::vector<Values> outputs(lengths_.size());
    while (begin_step([&](int left) { return std::min(left, chunk); })) {
      store();
      const Values out = attend();
      const int cols = static_cast<int>(out.size()) / builder_.counts().tokens;
      auto next = out.begin();
      for (size_t i = 0; i < lengths_.size(); next += counts_[i++] * cols) {
        outputs[i].insert(outputs[i].end(), next, next + counts_[i] * cols);
      }
    }
    Values all;
    for (const Values& out : outputs) all.insert(all.end(), out.begin(), out.end());
    return all;
  }

 private:
  bool begin_step(const std::function<int(int left)>& count_of) {
    counts_.resize(lengths_.size());
    builder_.clear();
    for (size_t i = 0; i < lengths_.size(); ++i) {
      cached_[i] += counts_[i];
      counts_[i] = count_of(lengths_[i] - cached_[i]);
      const std::vector<Token> tokens(counts_[i]);
      if (counts_[i] == 0) continue;
      const auto first = blocks_.begin() + static_cast<int>(i) * blocks_each_;
      const PageTable table{{first, first + blocks_each_}};
      builder_.add({.cached = cached_[i], .tokens = tokens, .tables = {&table, 1}});
    }
    builder_.upload();
    rows_ = rig_.rows(builder_.counts().tokens);
    return builder_.counts().tokens > 0;
  }

  OpRig& rig_;
  std::vector<int> lengths_;
  std::vector<int> cached_;
  std::vector<int> counts_;
  BatchBuilder builder_;
  int blocks_each_;
  std::vector<int32_t> blocks_;
  int slots_;
  Rows rows_;
};

struct Feeding {
  std::vector<int> lengths;
  int attended;
  int chunk;
  int block_size = 16;
};

Values run_attention(OpRig& rig, int heads, int kv_heads, int dim, const Feeding& feeding) {
  PagedRun run(rig, feeding.lengths, feeding.block_size);
  const KvCache cache = rig.paged(KvCache{{}, kv_heads, dim}, run.slots());
  const auto queries = run.random_inputs(heads * dim);
  const auto keys = run.random_inputs(kv_heads * dim);
  const auto values = run.random_inputs(kv_heads * dim);
  const auto store = [&] { rig.run(StoreKvOp{run.step_rows(keys), run.step_rows(values), cache, run.metadata()}); };
  return run.run(feeding.attended, feeding.chunk, store, [&] {
    const Tensor out = rig.tensor(run.rows(), heads * dim);
    rig.run(AttentionOp{run.step_rows(queries), out, cache, run.metadata(), 0.3f});
    return rig.read(out);
  });
}

struct LatentShape {
  int heads;
  int rank;
  int rope_dim;
  int top_k = 0;  // 0: dense
  int index_heads = 7;
  int index_dim = 11;
};

// The indexer's inputs are small whole numbers, so that scores are exact in every precision, and often tie.
Values run_latent(OpRig& rig, const LatentShape& shape, const Feeding& feeding, bool return_selection = false) {
  PagedRun run(rig, feeding.lengths, feeding.block_size);
  const LatentCache cache = rig.paged(LatentCache{{}, shape.rank, shape.rope_dim}, run.slots());
  const IndexKeyCache index_cache = rig.paged(IndexKeyCache{{}, shape.index_dim}, run.slots());
  const auto whole_inputs = [&](int cols) {
    PagedRun::Inputs inputs = run.random_inputs(cols);
    for (Values& values : inputs.sequences)
      std::ranges::transform(values, values.begin(), [](float x) { return std::round(x); });
    return inputs;
  };
  const auto rows = run.random_inputs(cache.width());
  const auto absorbed = run.random_inputs(shape.heads * shape.rank);
  const auto queries = run.random_inputs(shape.heads * (shape.rope_dim + 3));
  const auto index_keys = whole_inputs(shape.index_dim);
  const auto index_queries = whole_inputs(shape.index_heads * shape.index_dim);
  const auto head_weights = whole_inputs(shape.index_heads);
  const auto store = [&] {
    rig.run(StoreLatentOp{run.step_rows(rows), cache, run.metadata()});
    rig.run(StoreIndexKeysOp{run.step_rows(index_keys), index_cache, run.metadata()});
  };
  return run.run(feeding.attended, feeding.chunk, store, [&] {
    Tensor selection;
    if (shape.top_k > 0) {
      selection = rig.tensor<int32_t>(run.rows(), shape.top_k);
      rig.run(
          SelectOp{run.step_rows(index_queries), run.step_rows(head_weights), selection, index_cache, run.metadata()});
    }
    if (return_selection) return rig.read(selection);
    const Tensor out = rig.tensor(run.rows(), shape.heads * shape.rank);
    rig.run(LatentAttentionOp{run.step_rows(absorbed), run.step_rows(queries), out, selection, cache, run.metadata(),
                              0.2f});
    return rig.read(out);
  });
}

TEST_P(OpTest, AttentionOnMixedBatches) {
  DeviceOptions int8_cache = options(Precision::fast);
  int8_cache.int8_cache = true;
  for (const auto& shape : {std::array{3, 3, 6}, std::array{4, 2, 32}, std::array{5, 1, 40}}) {
    for (const Feeding& feeding :
         {Feeding{{1, 17, 270}, 30, 25}, Feeding{{530}, 2, 1, 32}, Feeding{{40, 9}, 12, 3, 5}}) {
      const auto scenario = [&](OpRig& rig) { return run_attention(rig, shape[0], shape[1], shape[2], feeding); };
      expect_matches_reference(options(Precision::float32), 3e-5, scenario);
      expect_matches_reference(options(Precision::fast), 0.02, scenario);
      expect_matches_reference(int8_cache, 0.2, scenario);
    }
  }
}

TEST_P(OpTest, LatentAttentionDenseAndSparse) {
  for (const LatentShape& shape : {LatentShape{3, 20, 6}, LatentShape{19, 32, 16, 140}, LatentShape{4, 9, 2, 5}}) {
    for (const Feeding& feeding : {Feeding{{2, 150}, 12, 7}, Feeding{{290}, 2, 1, 7}}) {
      const auto scenario = [&](OpRig& rig) { return run_latent(rig, shape, feeding); };
      expect_matches_reference(options(Precision::float32), 3e-5, scenario);
      expect_matches_reference(options(Precision::fast), 0.02, scenario);
    }
  }
}

TEST_P(OpTest, AttentionAtPublishedWidths) {
  for (const Feeding& feeding : {Feeding{{3, 70}, 20, 20}, Feeding{{200}, 1, 1}}) {
    for (const int dim : {128, 256}) {
      expect_matches_reference(options(Precision::fast), 0.04,
                               [&](OpRig& rig) { return run_attention(rig, 8, 2, dim, feeding); });
    }
  }
  for (const int top_k : {0, 140}) {
    expect_matches_reference(options(Precision::fast), 0.04, [&](OpRig& rig) {
      return run_latent(rig, {34, 512, 64, top_k}, {{150}, 1, 1});
    });
  }
}

TEST_P(OpTest, SelectionBreaksTiesByPosition) {
  for (const Feeding& feeding : {Feeding{{30, 100}, 30, 11}, Feeding{{600}, 3, 1, 24}}) {
    expect_matches_reference(options(Precision::fast), 0, [&](OpRig& rig) {
      return run_latent(rig, {1, 4, 2, 21}, feeding, true);
    });
  }
  for (const Precision precision : {Precision::fast, Precision::float32}) {
    expect_matches_reference(options(precision), 0, [&](OpRig& rig) {
      return run_latent(rig, {1, 4, 2, 21, 70, 128}, {{90}, 2, 2}, true);
    });
  }
}

TEST_P(OpTest, AttentionBitsIgnoreChunksBlocksAndThreads) {
  const auto results = [&](int threads, int chunk, int block_size, bool int8_cache) {
    DeviceOptions device = options(same_bits_precision());
    device.threads = threads;
    device.int8_cache = int8_cache;
    return result_of(device, [&](OpRig& rig) {
      const Feeding feeding{{530}, 26, chunk, block_size};
      if (int8_cache) return run_attention(rig, 2, 1, 24, feeding);
      Values all = run_attention(rig, 2, 1, 24, feeding);
      for (const int top_k : {0, 200})
        std::ranges::copy(run_latent(rig, {3, 20, 4, top_k}, feeding), std::back_inserter(all));
      return all;
    });
  };
  for (const bool int8_cache : {false, true}) {
    if (int8_cache && same_bits_precision() == Precision::float32) continue;
    const Values whole = results(1, 26, 16, int8_cache);
    EXPECT_EQ(results(3, 1, 32, int8_cache), whole);
    EXPECT_EQ(results(2, 5, 3, int8_cache), whole);
  }
}

}  // namespace
}  // namespace talus::test
