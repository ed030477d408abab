#include <algorithm>

#include "backends/cpu/cache_layout.h"
#include "backends/cpu/ops/segmented_attention.h"

namespace talus::cpu {
namespace {

// It runs latent attention's kernel, which takes a list of rows. A chunk is one token, and key i is the i-th it sees.
class PooledAttention final : public SegmentedAttention {
 public:
  PooledAttention(const PooledAttentionOp& op, Lowering& to)
      : SegmentedAttention(
            {op.out.cols / op.keys.recent.rank, kPanelRows, op.keys.recent.rank, kLatentSegmentKeys, 1, {}, op.sinks},
            *op.metadata, op.out, to),
        op_(op),
        encoding_(float_cache_encoding(to.options)),
        row_bytes_(latent_row_bytes(op.keys.recent, to.options)),
        query_panels_(to.per_thread<float>(static_cast<size_t>(shape_.value_dim) * kPanelRows)),
        expanded_keys_(
            to.per_thread<float>(static_cast<size_t>(round_up(shape_.value_dim, kPanelRows)) * kMaxPatchRows)) {}

  Accesses scratch() const { return {writes(query_panels_), writes(expanded_keys_)}; }

  Cost cost() const {
    Cost cost;
    for (int token = 0; token < batch_.counts->tokens; ++token) cost.operations += 4.0 * op_.out.cols * end_key(token);
    for (int request = 0; request < batch_.counts->requests; ++request) {
      cost.bytes += static_cast<double>(row_bytes_ * end_key(batch_.query_start_loc[request + 1] - 1));
    }
    return cost;
  }

 private:
  int end_key(int token) const override { return op_.keys.keys_at(batch_.positions[token]); }
  int last_end_key() const override { return op_.keys.keys_at(batch_.counts->longest_sequence - 1); }

  void begin(const QueryChunk& chunk) const override {
    const int dim = shape_.value_dim;
    float* const panel = query_panels_.row(chunk.thread);
    const int lanes = heads_in(chunk.group);
    if (lanes < kPanelRows) std::fill_n(panel, query_panels_.cols, 0.0f);
    for (int lane = 0; lane < lanes; ++lane) {
      const float* const query = op_.queries.floats(chunk.first_token) + (chunk.group * kPanelRows + lane) * dim;
      for (int d = 0; d < dim; ++d) panel[d * kPanelRows + lane] = query[d];
    }
  }

  void attend(const QueryChunk& chunk, int segment, std::byte* states) const override {
    const WindowAndPools& seen = op_.keys;
    const int token = chunk.first_token;
    const int first = segment * kLatentSegmentKeys;
    const int count = std::min(kLatentSegmentKeys, end_key(token) - first);
    const int recent = seen.recent_keys(batch_, token);
    const std::byte* keys[kLatentSegmentKeys];
    for (int key = first; key < first + count; ++key) {
      keys[key - first] = key < recent
                              ? latent_row(seen.recent, row_bytes_, seen.recent_slot(batch_, token, key))
                              : latent_row(seen.pooled, row_bytes_, seen.pooled_slot(batch_, token, key - recent));
    }
    kernels_.attend_latent({encoding_, shape_.value_dim, shape_.value_dim, keys, count, heads_in(chunk.group),
                            query_panels_.row(chunk.thread), op_.scale, expanded_keys_.row(chunk.thread), states,
                            state_stride_});
  }

  PooledAttentionOp op_;
  Encoding encoding_;
  size_t row_bytes_;
  View<float> query_panels_;
  View<float> expanded_keys_;
};

}  // namespace

void lower(const PooledAttentionOp& op, Lowering& to) {
  const auto attention = std::make_shared<const PooledAttention>(op, to);
  SegmentedAttention::add_phases(attention, attention->scratch(), to);
  to.op.cost = [attention] { return attention->cost(); };
}

}  // namespace talus::cpu
