#include <algorithm>
#include <numeric>

#include "backends/cpu/lowering.h"
#include "backends/cpu/ops/pooled_index_keys.h"
#include "backends/cpu/ops/threshold.h"
#include "backends/cpu/ops/tile_reader.h"

namespace talus::cpu {
namespace {

// With fewer tokens than threads, the team scores each token's context together, in parts, and then selects. Otherwise
// a thread does both for a token of its own. Either way the scores of a whole batch never exist at once.
class Indexer {
 public:
  Indexer(const SelectOp& op, Lowering& to)
      : op_(op),
        kernels_(to.kernels),
        batch_(op.metadata->host),
        layout_(head_layout(op.cache, to.options)),
        threads_(to.threads),
        scores_(to.per_thread<float>(round_up(op.metadata->max_sequence_length, kTileSlots))),
        copies_(to.per_thread<float>(op.metadata->max_sequence_length)),
        spare_tiles_(to.per_thread<std::byte>(layout_.bytes)) {}

  Accesses scratch() const {
    return {any_row(writes(scores_)), any_row(writes(copies_)), any_row(writes(spare_tiles_))};
  }

  int shared_items() const { return scores_together() ? batch_.counts->tokens * parts() : 0; }

  void score_part(const Item& item) const {
    const int token = item.index / parts();
    const int part = item.index % parts();
    const int tiles = tiles_to_score(token);
    score(token, tiles * part / parts(), tiles * (part + 1) / parts(), item.thread, scores_.row(token));
  }

  void select(int token, int thread) const {
    const std::span out(op_.selection.ints(token), op_.selection.cols);
    const int keys = batch_.whole_pools(op_.cache, token);
    if (tiles_to_score(token) == 0) {
      std::iota(out.begin(), out.begin() + keys, 0);
      std::fill(out.begin() + keys, out.end(), -1);
      return;
    }
    const std::span scores(scores_.row(scores_together() ? token : thread), keys);
    if (!scores_together()) score(token, 0, tiles_to_score(token), thread, scores.data());

    list_best(scores, copies_.row(thread), out);
  }

  Cost cost() const {
    Cost cost;
    for (int token = 0; token < batch_.counts->tokens; ++token) {
      cost.operations += 2.0 * op_.queries.cols * kTileSlots * tiles_to_score(token);
    }
    for (int request = 0; request < batch_.counts->requests; ++request) {
      cost.bytes += static_cast<double>(layout_.bytes * tiles_to_score(batch_.query_start_loc[request + 1] - 1));
    }
    return cost;
  }

 private:
  bool scores_together() const { return batch_.counts->tokens < threads_; }
  int parts() const { return 4 * threads_; }

  // None if every position is selected anyway.
  int tiles_to_score(int token) const {
    const int keys = batch_.whole_pools(op_.cache, token);
    return keys <= op_.selection.cols ? 0 : ceil_div(keys, kTileSlots);
  }

  void score(int token, int first_tile, int end_tile, int thread, float* scores) const {
    constexpr int kTilesAhead = 2;
    const TileReader reader(op_.cache, layout_, batch_, batch_.request_of[token], 0);
    std::byte* const spare = spare_tiles_.row(thread);
    const bool pooled = op_.cache.pool > 1;
    for (int tile = first_tile; tile < end_tile; ++tile) {
      const std::byte* const keys =
          pooled ? gather_pooled_index_keys(op_, layout_, token, tile, spare) : reader.read(tile, spare);
      const std::byte* const ahead = pooled ? spare : reader.locate(std::min(tile + kTilesAhead, end_tile - 1));
      kernels_.score_index({&layout_, keys, ahead, op_.queries.floats(token), op_.head_weights.floats(token),
                            op_.head_weights.cols, scores + tile * kTileSlots});
    }
  }

  SelectOp op_;
  const Kernels& kernels_;
  const MetadataView& batch_;
  HeadLayout layout_;
  int threads_;
  View<float> scores_;
  View<float> copies_;
  View<std::byte> spare_tiles_;
};

}  // namespace

void lower(const SelectOp& op, Lowering& to) {
  const auto indexer = std::make_shared<const Indexer>(op, to);
  to.for_items([indexer] { return indexer->shared_items(); }, to.operands() + indexer->scratch(),
               [indexer](const Item& item) { indexer->score_part(item); });
  to.for_rows(op.selection.rows, to.operands() + indexer->scratch(),
              [indexer](int token, int thread) { indexer->select(token, thread); });
  to.op.cost = [indexer] { return indexer->cost(); };
}

}  // namespace talus::cpu
