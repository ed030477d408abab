#pragma once

#include <utility>

#include "device/ops/plain.h"

// Grouped-query attention that reads only some blocks of its keys, as MiniMax-M3's and Qwen4's does. These blocks are
// the model's own runs of positions, and have nothing to do with --block-size.
namespace talus {

// Which keys a token sees. The whole blocks before its last `recent` positions are candidates, of which it sees the
// top_k that an indexer chose. It also sees every position after the candidates. With a `recent` of 0 that is just its
// unfinished block, and with 1 it is always its own block.
struct BlockSelection {
  // A row has one list of top_k for each KV head, or one for all. A list is as SelectOp writes it: ascending, and
  // padded with -1 while the candidates are fewer than top_k.
  Tensor lists;
  int length = 0;  // positions in a block
  int top_k = 0;
  int recent = 0;

  TALUS_PORTABLE int candidates(int position) const { return position < recent ? 0 : (position + 1 - recent) / length; }

  // How many keys the token at `position` does not see, and how many it does.
  TALUS_PORTABLE int skipped_keys(int position) const {
    return candidates(position) > top_k ? (candidates(position) - top_k) * length : 0;
  }
  TALUS_PORTABLE int seen_keys(int position) const { return position + 1 - skipped_keys(position); }
  // No token of a sequence of this many positions sees more.
  TALUS_PORTABLE int most_keys(int positions) const {
    const int most = (top_k + 1) * length + recent - 1;
    return positions < most ? positions : most;
  }

  // Kernels number the keys that a token sees from 0, in order. This is the position of one.
  TALUS_PORTABLE int position_of(const MetadataView& batch, int token, int kv_head, int key) const {
    const int skipped = skipped_keys(batch.positions[token]);
    if (skipped == 0 || key >= top_k * length) return key + skipped;
    const int32_t* const list = lists.ints(token) + (lists.cols > top_k ? kv_head * top_k : 0);
    return list[key / length] * length + key % length;
  }
};

// MiniMax-M3's indexer. Each head of `queries` scores a candidate by its largest dot product with any of the block's
// keys, and writes a list of the best. Ties go to the earlier block.
struct SelectBlocksOp {
  static constexpr const char* kName = "SelectBlocksOp";
  Tensor queries;
  BlockSelection selection;
  IndexKeyCache cache;
  const AttentionMetadata* metadata;

  void operands(Operands& op) const {
    op.reads(queries);
    op.reads(cache);
    op.writes(selection.lists);
  }

  TALUS_PORTABLE int heads() const { return queries.cols / cache.dim; }

  void reference(int row) const {
    const auto keys = plain::cache_rows(cache, cache.dim, metadata->host, row);
    for (int head = 0; head < heads(); ++head) {
      std::vector<std::pair<double, int>> ranked;  // negated score, block
      for (int block = 0; block < selection.candidates(metadata->host.positions[row]); ++block) {
        double score = -HUGE_VAL;
        for (int key = block * selection.length; key < (block + 1) * selection.length; ++key) {
          score = std::max(score, plain::dot(queries.floats(row) + head * cache.dim, keys[key], cache.dim));
        }
        ranked.emplace_back(-score, block);
      }
      std::ranges::sort(ranked);
      const int kept = std::min(selection.top_k, static_cast<int>(ranked.size()));
      int32_t* const out = selection.lists.ints(row) + head * selection.top_k;
      for (int i = 0; i < selection.top_k; ++i) out[i] = i < kept ? ranked[i].second : -1;
      std::sort(out, out + kept);
    }
  }
};

// AttentionOp over the keys that `selection` shows.
struct BlockAttentionOp {
  static constexpr const char* kName = "BlockAttentionOp";
  Tensor queries;
  Tensor out;
  BlockSelection selection;
  KvCache cache;
  const AttentionMetadata* metadata;
  float scale;

  void operands(Operands& op) const {
    op.reads(queries);
    op.reads(selection.lists);
    op.reads(cache);
    op.writes(out);
  }

  void reference(int row) const {
    const int dim = cache.head_dim;
    const int heads = queries.cols / dim;
    const int candidates = selection.candidates(metadata->host.positions[row]);
    const auto all = plain::cache_rows(cache, 2 * cache.heads * dim, metadata->host, row);
    for (int head = 0; head < heads; ++head) {
      const int kv_head = head / (heads / cache.heads);
      const int32_t* const list = selection.lists.ints(row) + kv_head * selection.top_k % selection.lists.cols;
      std::vector<const float*> seen;
      for (int position = 0; position < std::ssize(all); ++position) {
        const int block = position / selection.length;
        if (block >= candidates || std::count(list, list + selection.top_k, block) > 0) seen.push_back(all[position]);
      }
      const float* const query = queries.floats(row) + head * dim;
      const auto score = [&](const float* cached) { return plain::dot(query, cached + kv_head * dim, dim) * scale; };
      plain::attend(seen, score, (cache.heads + kv_head) * dim, dim, out.floats(row) + head * dim);
    }
  }
};

using BlockAttentionOps = std::variant<SelectBlocksOp, BlockAttentionOp>;

}  // namespace talus
