#include "backends/cuda/profiler.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "backends/cuda/cache_layout.h"
#include "backends/cuda/gpu_weight.h"

namespace talus::cuda {
namespace {

constexpr size_t kMostPendingOps = 2048;

double matrix_operations(const Weight* weight) { return 2.0 * weight->shape().stored_rows() * weight->shape().cols; }
double matrix_bytes(const Weight* weight) { return static_cast<double>(gpu_weight(weight).view().matrix_bytes()); }

// A token meets up to `most_keys` of its prefix, and a request reads each cached token at most once.
Profiler::Cost cache_cost(const AttentionMetadata& metadata, const CacheLayout& cache, int operations_per_key,
                          int most_keys = INT32_MAX) {
  const MetadataView& batch = metadata.host;
  Profiler::Cost cost;
  for (int request = 0; request < batch.counts->requests; ++request) {
    double keys = 0;
    for (int token = batch.query_start_loc[request]; token < batch.query_start_loc[request + 1]; ++token) {
      keys += std::min(batch.positions[token] + 1, most_keys);
    }
    cost.operations += keys * operations_per_key;
    cost.bytes += std::min<double>(keys, batch.seq_lens[request]) * cache.planes * cache.row_bytes();
  }
  return cost;
}

Profiler::Cost cost_of(const Op& any, const DeviceOptions& options) {
  if (const auto* op = std::get_if<LinearOp>(&any)) {
    const int count = op->weight->shape().count;
    return {op->out.rows.live, 0, count * matrix_operations(op->weight), count * matrix_bytes(op->weight)};
  }
  if (const auto* op = std::get_if<ExpertsOp>(&any)) {
    const double bytes = matrix_bytes(op->gate_up) + matrix_bytes(op->down);
    return {op->out.rows.live, 0, op->experts.cols * (matrix_operations(op->gate_up) + matrix_operations(op->down)),
            op->down->shape().count * bytes, op->experts.cols * bytes};
  }
  if (const auto* op = std::get_if<AttentionOp>(&any)) {
    return cache_cost(*op->metadata, layout_of(op->cache, options), 4 * op->out.cols);
  }
  if (const auto* op = std::get_if<SelectOp>(&any)) {
    return cache_cost(*op->metadata, layout_of(op->cache, options), 2 * op->queries.cols);
  }
  if (const auto* op = std::get_if<LatentAttentionOp>(&any)) {
    const int heads = op->out.cols / op->cache.rank;
    return cache_cost(*op->metadata, layout_of(op->cache, options), 2 * heads * (op->cache.width() + op->cache.rank),
                      op->selection.data != nullptr ? op->selection.cols : INT32_MAX);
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
