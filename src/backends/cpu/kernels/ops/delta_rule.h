#pragma once

#include "backends/cpu/simd/simd.h"
#include "device/ops/recurrent.h"

// An item is one piece of one request's state, [key_dim][32 columns], and takes it through all of the request's tokens
// while it stays in the L1 cache. Lanes are columns, so nothing is summed across lanes.
//
// A token needs two sweeps over the piece: one to recall `key * S`, and one to update S and compute `query * S`. The
// update for one token and the recall for the next share a sweep. Each sum has one accumulator and takes the rows in
// ascending order, shared or not, so a token's bits do not depend on where a step begins.
//
// The recall is of the state before its decay. One decay for the head scales the result, and one for each row scales
// the key beforehand.
namespace talus::cpu::TALUS_ISA {

constexpr int kPieceCols = DeltaShape::kPieceCols;
constexpr int kPieceVectors = kPieceCols / kLanes;
// The vectors of a row that a sweep takes at once. Each has two accumulators and a change in registers.
constexpr int kSweepVectors = kPieceVectors < 4 ? kPieceVectors : 4;

using PieceRow = Floats[kPieceVectors];

// One token's update: to = decay * from + key^T * change, and out = query * to. `to` may be `from`.
struct DeltaUpdate {
  const float* key;
  const float* query;
  const float* decays;  // one, or one for each row
  PieceRow change;
  float* to;
  PieceRow out;
};

// Applies `update` if kUpdates. If kRecalls, sets `recalled` to next_key times the resulting state. Also prefetches
// key_dim cache lines from `upcoming`, which is half a piece.
template <bool kUpdates, bool kRecalls, bool kChannelDecays = false>
__attribute__((noinline)) void sweep_piece(const float* from, int key_dim, DeltaUpdate& update, const float* next_key,
                                           PieceRow& recalled, const float* upcoming) {
  const float* const key = update.key;
  const float* const query = update.query;
  float* const to = update.to;
  const float* const decays = update.decays;
  const Floats head_decay = kUpdates ? splat(*decays) : Floats{};
  for (int first = 0; first < kPieceVectors; first += kSweepVectors) {
    Floats change[kSweepVectors];
    Floats outs[kSweepVectors] = {};
    Floats recalls[kSweepVectors] = {};
    TALUS_UNROLL
    for (int v = 0; v < kSweepVectors; ++v) change[v] = update.change[first + v];
#pragma GCC unroll 2
    for (size_t i = 0; i < key_dim; ++i) {
      __builtin_prefetch(upcoming + i * (kLineBytes / sizeof(float)), 0, 2);
      const Floats key_i = kUpdates ? splat(key[i]) : Floats{};
      const Floats decay = kChannelDecays ? splat(decays[i]) : head_decay;
      const Floats query_i = kUpdates ? splat(query[i]) : Floats{};
      const Floats next_key_i = kRecalls ? splat(next_key[i]) : Floats{};
      TALUS_UNROLL
      for (int v = 0; v < kSweepVectors; ++v) {
        const size_t place = i * kPieceCols + (first + v) * kLanes;
        Floats state = load(from + place);
        if constexpr (kUpdates) {
          state = fma(key_i, change[v], state * decay);
          store(to + place, state);
          outs[v] = fma(query_i, state, outs[v]);
        }
        if constexpr (kRecalls) recalls[v] = fma(next_key_i, state, recalls[v]);
      }
    }
    TALUS_UNROLL
    for (int v = 0; v < kSweepVectors; ++v) {
      update.out[first + v] = outs[v];
      recalled[first + v] = recalls[v];
    }
  }
}

inline void prefetch_floats(const float* values, int count) {
  for (int i = 0; i < count; i += kLineBytes / sizeof(float)) __builtin_prefetch(values + i);
}

// Items are [piece][request], so that each thread gets its share of a long prefill in a batch of decodes.
inline int count_items(const DeltaRuleOp& op) {
  return op.shape.value_heads * op.shape.pieces_per_head() * op.metadata->host.counts->requests;
}

// Holds the state past the settled tokens, which must not reach the stored one, and then a decayed key.
inline size_t scratch_bytes(const DeltaRuleOp& op) { return sizeof(float) * op.shape.key_dim * (kPieceCols + 1); }

// The key with which a row of updates recalls from the state before its decay. It may be written to `spare`.
template <bool kChannelDecays>
TALUS_INLINE const float* recalling_key(const float* key, const float* decays, int key_dim, float* spare) {
  if constexpr (!kChannelDecays) return key;
  for (int i = 0; i < key_dim; i += kLanes) {
    store_first(spare + i, key_dim - i, load_first(key + i, key_dim - i) * load_first(decays + i, key_dim - i));
  }
  return spare;
}

template <bool kChannelDecays>
void advance_piece(const DeltaRuleOp& op, int item, std::byte* scratch) {
  const MetadataView& batch = op.metadata->host;
  const DeltaShape& shape = op.shape;
  const int requests = batch.counts->requests;
  const auto stored_piece = [&](int index) { return batch.piece(op.state, index % requests, index / requests); };
  const int request = item % requests;
  const int head = item / requests / shape.pieces_per_head();
  const int first_col = item / requests % shape.pieces_per_head() * kPieceCols;
  const int cols = min(kPieceCols, shape.value_dim - first_col);
  const int key_column = shape.key_column(head);
  const int value_column = shape.value_column(head) + first_col;
  const int decay_column = shape.decay_column(head);
  const int start = batch.state_lens[request];
  const int cached = batch.cached(request);
  const int end = batch.seq_lens[request];
  const int token_of_position_0 = batch.query_start_loc[request] - cached;

  float* const stored = stored_piece(item);
  auto* const unsettled = reinterpret_cast<float*>(scratch);
  if (start == 0) __builtin_memset(unsettled, 0, scratch_bytes(op));
  const float* state = start == 0 ? unsettled : stored;
  // A decode is bound by memory, so its two sweeps each fetch half of the next item's piece.
  const float* const upcoming = stored_piece(min(item + 1, count_items(op) - 1));

  const auto recall_with = [&](const float* row) {
    return recalling_key<kChannelDecays>(row + key_column, row + decay_column, shape.key_dim,
                                         unsettled + shape.key_dim * kPieceCols);
  };

  DeltaUpdate update{};
  PieceRow recalled;
  const float* row = op.history.row_at(batch, op.updates, request, start);
  sweep_piece<false, true>(state, shape.key_dim, update, recall_with(row), recalled, upcoming);
  for (int position = start; position < end; ++position) {
    const int token = token_of_position_0 + position;
    const bool has_output = position >= cached;  // earlier positions are accepted drafts, which only change the state
    update.key = row + key_column;
    update.query = has_output ? op.queries.floats(token) + key_column : update.key;
    update.decays = row + decay_column;
    update.to = position < batch.settled_lens[request] ? stored : unsettled;
    const float head_decay = kChannelDecays ? 1 : *update.decays;
    const float beta = row[shape.beta_column(head)];
    TALUS_UNROLL
    for (int v = 0; v < kPieceVectors; ++v) {
      update.change[v] =
          (load_first(row + value_column + v * kLanes, cols - v * kLanes) - recalled[v] * head_decay) * beta;
    }

    if (has_output && position + 2 < end) {
      // Rows lie many kilobytes apart, which the processor's own prefetcher does not follow.
      const float* const later_row = op.updates.floats(token + 2);
      prefetch_floats(later_row + key_column, shape.key_dim);
      prefetch_floats(later_row + value_column, cols);
      prefetch_floats(later_row + decay_column, kChannelDecays ? shape.key_dim : 1);
      __builtin_prefetch(later_row + shape.beta_column(head));
      prefetch_floats(op.queries.floats(token + 1) + key_column, shape.key_dim);
      prefetch_floats(op.out.floats(token + 1) + head * shape.value_dim + first_col, cols);
    }
    if (position + 1 < end) {
      row = op.history.row_at(batch, op.updates, request, position + 1);
      sweep_piece<true, true, kChannelDecays>(state, shape.key_dim, update, recall_with(row), recalled, state);
    } else {
      sweep_piece<true, false, kChannelDecays>(state, shape.key_dim, update, nullptr, recalled,
                                               upcoming + shape.key_dim * kPieceCols / 2);
    }
    state = update.to;

    if (!has_output) continue;
    float* const out = op.out.floats(token) + head * shape.value_dim + first_col;
    TALUS_UNROLL
    for (int v = 0; v < kPieceVectors; ++v) store_first(out + v * kLanes, cols - v * kLanes, update.out[v]);
  }
}

inline void run_item(const DeltaRuleOp& op, int item, std::byte* scratch) {
  op.shape.channel_decays ? advance_piece<true>(op, item, scratch) : advance_piece<false>(op, item, scratch);
}

inline void run_row(const ChannelDecaysOp& op, int row) {
  float* const values = op.decays.floats(row);
  for (int col = 0; col < op.decays.cols; col += kLanes) {
    const int count = op.decays.cols - col;
    store_first(values + col, count,
                op.decay<VectorMath>(load_first(values + col, count), load_first(op.rates + col, count),
                                     load_first(op.biases + col, count)));
  }
}

}  // namespace talus::cpu::TALUS_ISA
