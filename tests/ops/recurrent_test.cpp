#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/rig.h"
#include "runtime/batch_builder.h"

namespace talus::test {
namespace {

constexpr int kMostDrafts = 3;

// One sequence's part of a step. Tokens from position `wrong_from` on are drafts that will be rejected.
struct RecurrentStep {
  int cached;
  int length;
  int state_length;
  int settled_length;
  int wrong_from;
};

using RecurrentSteps = std::vector<RecurrentStep>;
using RecurrentSchedule = std::function<RecurrentSteps(int length)>;

RecurrentSchedule in_chunks(int chunk) {
  return [chunk](int length) {
    RecurrentSteps steps;
    for (int cached = 0; cached < length; cached += chunk) {
      const int end = std::min(cached + chunk, length);
      steps.push_back({cached, end, cached, end, length});
    }
    return steps;
  };
}

// Each round feeds one sure token and three drafts, of which 0, 1, 2 and then 3 are accepted. A target model takes them
// in one step. A drafter takes them in a pass each, and its later passes settle nothing.
RecurrentSchedule with_drafts(bool one_pass_each) {
  return [one_pass_each](int length) {
    RecurrentSteps steps;
    for (int round = 0, cached = 0, state = 0; cached < length; ++round) {
      const int settled = cached + 1;
      const int accepted_end = std::min(settled + round % (kMostDrafts + 1), length);
      const int end = settled + kMostDrafts;
      steps.push_back({cached, one_pass_each ? settled : end, state, settled, accepted_end});
      for (int draft = settled; one_pass_each && draft < end; ++draft) {
        steps.push_back({draft, draft + 1, settled, settled, accepted_end});
      }
      state = settled;
      cached = accepted_end;
    }
    return steps;
  };
}

struct RecurrentLayer {
  DeltaShape shape;
  int channels;
  int taps;
  Activation activation = Activation::silu;
  int dilation = 1;
};

// Runs a convolution and the delta rule over a batch of sequences, each of which follows its own steps.
class RecurrentRun {
 public:
  RecurrentRun(OpRig& rig, const RecurrentLayer& layer, const std::vector<int>& lengths, int block_size = 16)
      : rig_(rig),
        layer_(layer),
        lengths_(lengths),
        update_cols_(layer.shape.beta_column(layer.shape.value_heads)),
        query_cols_(layer.shape.key_heads * layer.shape.key_dim),
        out_cols_(layer.shape.value_heads * layer.shape.value_dim),
        builder_(rig.device(), {static_cast<int>(lengths.size()), 1000, 1000}),
        weight_(rig.copy_in(rig.normal(static_cast<size_t>(layer.taps) * layer.channels))) {
    const int state_pieces = layer.shape.value_heads * layer.shape.pieces_per_head();
    const int conv_pieces = (layer.taps - 1) * layer.dilation + kMostDrafts;
    const int tiles = ceil_div(kFirstPiece + std::max(state_pieces, conv_pieces), kPiecesPerTile);
    const int pages_each = ceil_div(tiles * kTileSlots, block_size);
    builder_.allocate(std::array{CacheSpec{CacheSpec::Kind::state}, CacheSpec{CacheSpec::Kind::state, 0, pages_each}},
                      block_size);

    std::vector<int32_t> pages(lengths.size() * pages_each);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(block_size));
    for (auto first = pages.begin(); first != pages.end(); first += pages_each) {
      tables_.push_back({PageTable{{0}}, PageTable{{first, first + pages_each}}});
    }
    const int slots = static_cast<int>(pages.size()) * block_size;
    state_ = state_cache(state_pieces, layer.shape.key_dim * DeltaShape::kPieceCols, slots);
    conv_history_ = {state_cache(conv_pieces, layer.channels, slots)};
    update_history_ = {state_cache(kMostDrafts, update_cols_, slots)};
    for (const int length : lengths) {
      std::vector<Values>& rows = inputs_.emplace_back();
      for (int position = 0; position < length; ++position) rows.push_back(random_row());
    }
  }

  // For each position of each sequence, the convolution's output and then the delta rule's.
  Values run(const RecurrentSchedule& schedule) {
    std::vector<RecurrentSteps> steps;
    for (const int length : lengths_) steps.push_back(schedule(length));
    const bool drafts =
        std::ranges::any_of(steps[0], [](const RecurrentStep& step) { return step.settled_length < step.length; });
    if (!drafts) update_history_ = {};
    outputs_ = inputs_;
    for (size_t index = 0; run_step(steps, index);) ++index;
    Values all;
    for (const std::vector<Values>& rows : outputs_) {
      for (const Values& row : rows) all.insert(all.end(), row.begin(), row.end());
    }
    return all;
  }

 private:
  static constexpr int kFirstPiece = 2;
  static constexpr int kPiecesPerTile = 3;

  // It starts as NaNs.
  StateCache state_cache(int pieces, int piece_floats, int slots) {
    const size_t stride = round_up(sizeof(float) * kPiecesPerTile * round_up(piece_floats, 16), 64);
    std::byte* const data = rig_.copy_in(std::vector(slots / kTileSlots * stride, std::byte{0xff}));
    return {{.data = data, .tile_stride = stride, .group = 1},
            pieces,
            round_up(piece_floats, 16),
            kFirstPiece,
            kPiecesPerTile};
  }

  // A token's updates, then its queries, then the convolution's input.
  Values random_row() {
    const DeltaShape& shape = layer_.shape;
    Values row = rig_.normal(update_cols_ + query_cols_ + layer_.channels);
    for (int col = 0; col < shape.value_column(0); ++col) row[col] /= std::sqrt(static_cast<float>(shape.key_dim + 2));
    for (int col = shape.decay_column(0); col < shape.beta_column(0); ++col) {
      row[col] = static_cast<float>(rig_.uniform(700, 1000)) / 1000;
    }
    for (int head = 0; head < shape.value_heads; ++head) {
      row[shape.beta_column(head)] = static_cast<float>(rig_.uniform(0, 1000)) / 1000;
    }
    return row;
  }

  bool run_step(const std::vector<RecurrentSteps>& steps, size_t index) {
    builder_.clear();
    Values in;
    std::vector<Values*> results;  // for each token; null for a wrong draft
    for (size_t i = 0; i < steps.size(); ++i) {
      if (index >= steps[i].size()) continue;
      const RecurrentStep& step = steps[i][index];
      const std::vector<Token> tokens(step.length - step.cached);
      builder_.add({.cached = step.cached,
                    .tokens = tokens,
                    .tables = tables_[i],
                    .state_length = step.state_length,
                    .settled_length = step.settled_length});
      for (int position = step.cached; position < step.length; ++position) {
        const bool right = position < step.wrong_from;
        const Values row = right ? inputs_[i][position] : random_row();
        in.insert(in.end(), row.begin(), row.end());
        results.push_back(right ? &outputs_[i][position] : nullptr);
      }
    }
    if (results.empty()) return false;
    builder_.upload();

    const Rows rows = rig_.rows(builder_.counts().tokens);
    const Tensor all_in = rig_.tensor(rows, update_cols_ + query_cols_ + layer_.channels, in);
    const Tensor updates = all_in.columns(0, update_cols_);
    const Tensor conv_in = all_in.columns(update_cols_ + query_cols_, layer_.channels);
    const Tensor out = rig_.tensor(rows, layer_.channels + out_cols_);
    const AttentionMetadata* const metadata = &builder_.metadata();
    std::vector<Op> ops = {
        CausalConvOp{conv_in, out.columns(0, layer_.channels), weight_, layer_.taps, layer_.activation, conv_history_,
                     metadata, layer_.dilation},
        RememberOp{conv_in, conv_history_, metadata},
        DeltaRuleOp{all_in.columns(update_cols_, query_cols_), updates, out.columns(layer_.channels, out_cols_),
                    layer_.shape, state_, update_history_, metadata}};
    if (update_history_.pieces > 0) ops.emplace_back(RememberOp{updates, update_history_, metadata});
    rig_.run_graph(ops);

    const Values values = rig_.read(out);
    auto next = values.begin();
    for (Values* const result : results) {
      if (result != nullptr) result->assign(next, next + out.cols);
      next += out.cols;
    }
    return true;
  }

  OpRig& rig_;
  RecurrentLayer layer_;
  std::vector<int> lengths_;
  int update_cols_;
  int query_cols_;
  int out_cols_;
  BatchBuilder builder_;
  const float* weight_;
  std::vector<std::array<PageTable, 2>> tables_;
  StateCache state_;
  RowHistory conv_history_;
  RowHistory update_history_;
  std::vector<std::vector<Values>> inputs_;  // [sequence][position]
  std::vector<std::vector<Values>> outputs_;
};

TEST_P(OpTest, RecurrentOpsMatchTheReference) {
  for (const RecurrentLayer& layer :
       {RecurrentLayer{{1, 1, 1, 1}, 1, 1}, RecurrentLayer{{2, 4, 7, 45}, 21, 4},
        RecurrentLayer{{3, 3, 20, 8}, 530, 6, Activation::identity}, RecurrentLayer{{1, 2, 128, 128}, 64, 2},
        RecurrentLayer{{2, 2, 37, 45, true}, 3, 5, Activation::silu, 3}}) {
    for (const RecurrentSchedule& schedule : {in_chunks(18), with_drafts(false)}) {
      expect_matches_reference(options(Precision::fast), 2e-5, [&](OpRig& rig) {
        return RecurrentRun(rig, layer, {20, 1, 7}).run(schedule);
      });
    }
  }
}

TEST_P(OpTest, RecurrentBitsIgnoreChunksThreadsAndDrafts) {
  for (const RecurrentLayer& layer :
       {RecurrentLayer{{1, 2, 9, 37}, 19, 5}, RecurrentLayer{{1, 1, 9, 5, true}, 3, 3, Activation::silu, 2}}) {
    const auto results = [&](int threads, const RecurrentSchedule& schedule, int block_size = 16) {
      DeviceOptions device = options(Precision::fast);
      device.threads = threads;
      return result_of(device, [&](OpRig& rig) {
        return RecurrentRun(rig, layer, {19, 3, 12}, block_size).run(schedule);
      });
    };
    const Values whole = results(1, in_chunks(19));
    EXPECT_EQ(results(7, in_chunks(19)), whole);
    EXPECT_EQ(results(2, in_chunks(5), 32), whole);
    EXPECT_EQ(results(3, in_chunks(1)), whole);
    EXPECT_EQ(results(2, with_drafts(false)), whole);
    EXPECT_EQ(results(1, with_drafts(true)), whole);
  }
}

// One head with a state of one number, and a filter of two taps, worked by hand.
TEST_P(OpTest, RecurrentOpsOnKnownValues) {
  OpRig rig(options(Precision::fast));
  BatchBuilder builder(rig.device(), {1, 2, 2});
  builder.allocate(std::array{CacheSpec{CacheSpec::Kind::state}}, kTileSlots);
  builder.clear();
  builder.add({.tokens = std::array<Token, 2>{}, .tables = std::array{PageTable{{0}}}, .settled_length = 2});
  builder.upload();
  const Rows rows = rig.rows(2);
  float* const stored = rig.copy_in(Values(DeltaShape::kPieceCols, NAN));
  const StateCache state{{.data = reinterpret_cast<std::byte*>(stored)}, 1, DeltaShape::kPieceCols, 0, 1};
  const Tensor out = rig.tensor(rows, 1);

  // S = 2 * 0.5 * 3 = 3. Then S decays to 1.5, and becomes 1.5 + 1 * 0.25 * (5.5 - 1.5) = 2.5.
  const Tensor updates = rig.tensor(rows, 4, Values{2, 3, 0.75f, 0.5f, 1, 5.5f, 0.5f, 0.25f});
  const Tensor queries = rig.tensor(rows, 1, Values{10, 4});
  rig.run(DeltaRuleOp{queries, updates, out, {1, 1, 1, 1}, state, {}, &builder.metadata()});
  EXPECT_EQ(rig.read(out), (Values{30, 10}));
  EXPECT_EQ(*rig.copy_out(stored), 2.5f);

  rig.run(
      CausalConvOp{queries, out, rig.copy_in(Values{100, 2}), 2, Activation::identity, {state}, &builder.metadata()});
  EXPECT_EQ(rig.read(out), (Values{20, 1008}));
}

TEST_P(OpTest, DeltaGates) {
  OpRig rig(options(Precision::fast));
  // softplus(0) is ln 2, and softplus(100) is 100 although exp(100) overflows.
  const Tensor gates = rig.tensor(rig.rows(1), 4, Values{-1, 99, 0, std::log(3.0f)});
  rig.run(DeltaGatesOp{gates, rig.copy_in(Values{2, 0.01f}), rig.copy_in(Values{1, 1})});
  EXPECT_THAT(rig.read(gates),
              testing::Pointwise(testing::FloatNear(1e-6f), Values{0.25f, std::exp(-1.0f), 0.5f, 0.75f}));
}

TEST_P(OpTest, ChannelDecays) {
  OpRig rig(options(Precision::fast));
  // The sigmoids are 1/2, 3/4, 0 and 1.
  const Tensor decays = rig.tensor(rig.rows(1), 4, Values{-1, std::log(3.0f) / 2, -200, 200});
  rig.run(ChannelDecaysOp{decays, rig.copy_in(Values{5, 2, 1, 1}), rig.copy_in(Values{1, 0, 0, 0}), -4});
  EXPECT_THAT(rig.read(decays), testing::Pointwise(testing::FloatNear(1e-6f),
                                                   Values{std::exp(-2.0f), std::exp(-3.0f), 1, std::exp(-4.0f)}));
}

TEST_P(OpTest, CopyPages) {
  constexpr int kPageFloats = 48;
  OpRig rig(options(Precision::fast));
  Values expected = rig.normal(size_t{5} * kPageFloats);
  float* const pool = rig.copy_in(expected);
  const auto copy = [&](const std::vector<int32_t>& pairs) {
    for (size_t i = 0; i < pairs.size(); i += 2) {
      std::copy_n(&expected[pairs[i] * kPageFloats], kPageFloats, &expected[pairs[i + 1] * kPageFloats]);
    }
    const Tensor rows = rig.tensor(rig.rows(static_cast<int>(pairs.size()) / 2), 2, pairs);
    return CopyPagesOp{rows, {.data = reinterpret_cast<std::byte*>(pool)}, kPageFloats * sizeof(float)};
  };
  rig.run_graph({copy({3, 0, 1, 4}), copy({}), copy({4, 3})});
  const float* const actual = rig.copy_out(pool);
  EXPECT_EQ(Values(actual, actual + expected.size()), expected);
}

}  // namespace
}  // namespace talus::test
