#include "backends/cuda/profiler.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "backends/cuda/cache_layout.h"
#include "backends/cuda/gpu_weight.h"

namespace talus::cuda {
namespace {

constexpr size_t kMostPendingOps = 2048;

// Each row meets `met` of the matrices in every stack that the op reads.
Profiler::Cost product_cost(Op op, int met) {
  const Operands operands = operands_of(op);
  Profiler::Cost cost{.live = operands.rows().live};
  for (const Weight* const* weight : operands.weights) {
    const WeightShape& shape = (*weight)->shape();
    const auto bytes = static_cast<double>(gpu_weight(*weight).view().matrix_bytes());
    cost.operations_per_row += 2.0 * met * shape.stored_rows() * shape.cols;
    cost.bytes += shape.count * bytes;
    cost.most_bytes_per_row += met * bytes;
  }
  return cost;
}

// A token meets up to `most_keys` of the positions that its mask shows, and a request reads each at most once.
Profiler::Cost cache_cost(const AttentionMetadata& metadata, const CacheLayout& cache, int operations_per_key,
                          Mask mask = {}, int most_keys = INT32_MAX) {
  const MetadataView& batch = metadata.host;
  Profiler::Cost cost;
  for (int request = 0; request < batch.counts->requests; ++request) {
    const int cached = batch.cached(request);
    const int length = batch.seq_lens[request];
    double keys = 0;
    for (int position = cached; position < length; ++position) {
      keys += std::min(position + 1 - mask.first_key(position), most_keys);
    }
    cost.operations += keys * operations_per_key;
    cost.bytes += std::min<double>(keys, length - mask.first_key(cached)) * cache.planes * cache.row_bytes();
  }
  return cost;
}

// Likewise, where `keys_at(position)` counts a token's keys, and a request reads those of its last token.
Profiler::Cost pooled_cost(const AttentionMetadata& metadata, const CacheLayout& cache, int operations_per_key,
                           const auto& keys_at) {
  const MetadataView& batch = metadata.host;
  Profiler::Cost cost;
  for (int token = 0; token < batch.counts->tokens; ++token) {
    cost.operations += 1.0 * keys_at(batch.positions[token]) * operations_per_key;
  }
  for (int request = 0; request < batch.counts->requests; ++request) {
    cost.bytes += 1.0 * keys_at(batch.seq_lens[request] - 1) * static_cast<double>(cache.row_bytes());
  }
  return cost;
}

// A token costs a multiplication and three multiply-adds for each value of a state, which is read and written once.
Profiler::Cost state_cost(const DeltaRuleOp& op) {
  const BatchCounts& counts = *op.metadata->host.counts;
  const double values = 1.0 * op.shape.value_heads * op.shape.key_dim * op.shape.value_dim;
  return {.operations = 7 * values * counts.tokens, .bytes = 2 * values * sizeof(float) * counts.requests};
}

Profiler::Cost cost_of(const Op& any, const DeviceOptions& options) {
  if (const auto* op = std::get_if<LinearOp>(&any)) return product_cost(any, op->weight->shape().count);
  if (const auto* op = std::get_if<ExpertsOp>(&any)) return product_cost(any, op->experts.cols);
  if (const auto* op = std::get_if<DeltaRuleOp>(&any)) return state_cost(*op);
  if (const auto* op = std::get_if<AttentionOp>(&any)) {
    return cache_cost(*op->metadata, layout_of(op->cache, options), 4 * op->out.cols, op->mask);
  }
  if (const auto* op = std::get_if<BlockAttentionOp>(&any)) {
    return cache_cost(*op->metadata, layout_of(op->cache, options), 4 * op->out.cols, {},
                      op->selection.most_keys(INT32_MAX));
  }
  if (const auto* op = std::get_if<SelectBlocksOp>(&any)) {
    return cache_cost(*op->metadata, layout_of(op->cache, options), 2 * op->queries.cols);
  }
  if (const auto* op = std::get_if<SelectOp>(&any)) {
    return pooled_cost(*op->metadata, layout_of(op->cache, options), 2 * op->queries.cols,
                       [op](int position) { return (position + 1) / op->cache.pool; });
  }
  if (const auto* op = std::get_if<PooledAttentionOp>(&any)) {
    return pooled_cost(*op->metadata, layout_of(op->keys.recent, options), 4 * op->out.cols,
                       [op](int position) { return op->keys.keys_at(position); });
  }
  if (const auto* op = std::get_if<LatentAttentionOp>(&any)) {
    const int heads = op->out.cols / op->cache.rank;
    return cache_cost(*op->metadata, layout_of(op->cache, options), 2 * heads * (op->cache.width() + op->cache.rank),
                      {}, op->selection.data != nullptr ? op->selection.cols : INT32_MAX);
  }
  return {};
}

}  // namespace

Profiler::Profiler(const Gpu& gpu, const DeviceOptions& options)
    : gpu_(gpu),
      options_(options),
      pending_(kMostPendingOps),
      live_rows_(allocate_pinned(kMostPendingOps * sizeof(int32_t))) {}

void Profiler::begin() {
  if (count_ == pending_.size()) drain();
  if (count_ == 0)
    first_start_ns_ = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  gpu_.record(pending_[count_].start);
}

void Profiler::end(const Call& call) {
  Pending& op = pending_[count_];
  gpu_.record(op.end);
  op.name = call.name;
  op.cost = cost_of(call.op, options_);
  if (op.cost.live != nullptr) {
    check(cudaMemcpyAsync(live_rows_.get() + count_ * sizeof(int32_t), op.cost.live, sizeof(int32_t),
                          cudaMemcpyDeviceToHost, gpu_.stream()),
          "read a row count");
  }
  ++count_;
}

void Profiler::drain() {
  gpu_.wait();
  for (size_t i = 0; i < count_; ++i) {
    const Pending& op = pending_[i];
    const Cost& cost = op.cost;
    const int rows = cost.live != nullptr ? reinterpret_cast<const int32_t*>(live_rows_.get())[i] : 0;
    timings_.push_back(
        {.name = op.name,
         .start_ns = first_start_ns_ + static_cast<int64_t>(1e9 * seconds_between(pending_[0].start, op.start)),
         .duration_ns = static_cast<int64_t>(1e9 * seconds_between(op.start, op.end)),
         .operations = cost.operations + rows * cost.operations_per_row,
         .bytes = cost.most_bytes_per_row > 0 ? std::min(cost.bytes, rows * cost.most_bytes_per_row) : cost.bytes});
  }
  count_ = 0;
}

std::vector<OpTiming> Profiler::take() {
  drain();
  return std::exchange(timings_, {});
}

}  // namespace talus::cuda
