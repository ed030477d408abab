#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/lowering.h"
#include "backends/cpu/ops/threshold.h"
#include "backends/cpu/ops/tile_reader.h"

namespace talus::cpu {
namespace {

// It divides its work as SelectOp does: with fewer tokens than threads the team scores each token's candidates
// together, and otherwise a thread scores those of its own token just before it selects.
class BlockIndexer {
 public:
  BlockIndexer(const SelectBlocksOp& op, Lowering& to)
      : op_(op),
        kernels_(to.kernels),
        batch_(op.metadata->host),
        layout_(head_layout(op.cache, to.options)),
        threads_(to.threads),
        most_blocks_(ceil_div(op.metadata->max_sequence_length, op.selection.length)),
        scores_(to.per_thread<float>(static_cast<size_t>(op.heads()) * most_blocks_)),
        copies_(to.per_thread<float>(most_blocks_)),
        spare_tiles_(to.per_thread<std::byte>(layout_.bytes)) {}

  Accesses scratch() const {
    return {any_row(writes(scores_)), any_row(writes(copies_)), any_row(writes(spare_tiles_))};
  }

  int shared_items() const { return scores_together() ? batch_.counts->tokens * parts() : 0; }

  void score_part(const Item& item) const {
    const int token = item.index / parts();
    const int part = item.index % parts();
    const int blocks = blocks_to_score(token);
    score(token, blocks * part / parts(), blocks * (part + 1) / parts(), item.thread, scores_.row(token));
  }

  void select(int token, int thread) const {
    const int blocks = blocks_to_score(token);
    float* const scores = scores_.row(scores_together() ? token : thread);
    if (!scores_together()) score(token, 0, blocks, thread, scores);
    for (int head = 0; head < op_.heads(); ++head) {
      const std::span out(op_.selection.lists.ints(token) + head * op_.selection.top_k, op_.selection.top_k);
      if (blocks > 0) {
        list_best(std::span(scores + head * most_blocks_, blocks), copies_.row(thread), out);
      } else {
        std::ranges::fill(out, -1);
        std::iota(out.begin(), out.begin() + op_.selection.candidates(batch_.positions[token]), 0);
      }
    }
  }

  Cost cost() const {
    const auto keys = [&](int token) { return 1.0 * blocks_to_score(token) * op_.selection.length; };
    Cost cost;
    for (int token = 0; token < batch_.counts->tokens; ++token) cost.operations += 2 * keys(token) * op_.queries.cols;
    for (int request = 0; request < batch_.counts->requests; ++request) {
      cost.bytes += keys(batch_.query_start_loc[request + 1] - 1) * static_cast<double>(layout_.bytes) / kTileSlots;
    }
    return cost;
  }

 private:
  bool scores_together() const { return batch_.counts->tokens < threads_; }
  int parts() const { return 4 * threads_; }

  // None if every candidate is selected anyway.
  int blocks_to_score(int token) const {
    const int candidates = op_.selection.candidates(batch_.positions[token]);
    return candidates <= op_.selection.top_k ? 0 : candidates;
  }

  // `scores` is [heads][most_blocks_].
  void score(int token, int first_block, int end_block, int thread, float* scores) const {
    constexpr int kTilesAhead = 2;
    const int length = op_.selection.length;
    const int last_tile = (end_block * length - 1) / kTileSlots;
    const TileReader reader(op_.cache, layout_, batch_, batch_.request_of[token], 0);
    for (int block = first_block; block < end_block; ++block) {
      for (int head = 0; head < op_.heads(); ++head) scores[head * most_blocks_ + block] = -HUGE_VALF;
      const int first = block * length;
      for (int tile = first / kTileSlots; tile * kTileSlots < first + length; ++tile) {
        const int first_slot = first - tile * kTileSlots;
        kernels_.raise_block_scores({&layout_, reader.read(tile, spare_tiles_.row(thread)),
                                     reader.locate(std::min(tile + kTilesAhead, last_tile)), op_.queries.floats(token),
                                     op_.heads(), first_slot, first_slot + length, scores + block, most_blocks_});
      }
    }
  }

  SelectBlocksOp op_;
  const Kernels& kernels_;
  const MetadataView& batch_;
  HeadLayout layout_;
  int threads_;
  int most_blocks_;
  View<float> scores_;
  View<float> copies_;
  View<std::byte> spare_tiles_;
};

}  // namespace

void lower(const SelectBlocksOp& op, Lowering& to) {
  const auto indexer = std::make_shared<const BlockIndexer>(op, to);
  to.for_items([indexer] { return indexer->shared_items(); }, to.operands() + indexer->scratch(),
               [indexer](const Item& item) { indexer->score_part(item); });
  to.for_rows(to.rows, to.operands() + indexer->scratch(),
              [indexer](int token, int thread) { indexer->select(token, thread); });
  to.op.cost = [indexer] { return indexer->cost(); };
}

}  // namespace talus::cpu
