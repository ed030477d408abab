#include "ranks/measuring_device.h"

#include <algorithm>

#include "base/numeric.h"

namespace talus {
namespace {

constexpr int kSampleRows = 32;

template <Collective AnyOp>
double floats_sent(const AnyOp& op) {
  const auto floats = [](const Matrix& matrix) { return static_cast<double>(matrix.rows.capacity) * matrix.cols; };
  const int others = op.group->size() - 1;
  if constexpr (std::is_same_v<AnyOp, AllReduceOp>) {
    return 2 * floats(op.values) * others / op.group->size();
  } else if constexpr (std::is_same_v<AnyOp, ReduceScatterRowsOp>) {
    return floats(op.out) * others;
  } else if constexpr (requires { op.in; }) {
    return floats(op.in) * others;
  } else {
    return std::is_same_v<AnyOp, SendOp> ? floats(op.values) : 0;
  }
}

}  // namespace

const Weight& MeasuringDevice::load_weight(const WeightShape& shape, const WeightParts& parts) {
  WeightShape few_rows = shape;
  few_rows.rows = std::min(shape.rows, kSampleRows);
  StoredMatrix stored = parts(0).front();
  stored.rows = stored.block_rows = few_rows.stored_rows();
  stored.row_bytes = 0;
  auto& [sample, bytes] =
      samples_[{stored.encoding, stored.block_cols, shape.cols, shape.count, few_rows.rows, shape.gated, shape.exact}];
  if (sample == nullptr) {
    const size_t before = real_.loaded_bytes();
    sample = &real_.load_weight(few_rows, [&](int /*index*/) { return std::vector{stored}; });
    bytes = real_.loaded_bytes() - before;
  }
  loaded_bytes_ += bytes * ceil_div(shape.rows, kSampleRows);
  return weights_.emplace_back(shape, sample);
}

const float* MeasuringDevice::load_vector(std::span<const float> values) {
  loaded_bytes_ += values.size_bytes();
  return vectors_.emplace_back(values.begin(), values.end()).data();
}

size_t MeasuringDevice::scratch_bytes(const Op& op) const {
  const auto use_sample = [](const Weight*& weight) { weight = static_cast<const SampledWeight*>(weight)->sample; };
  const auto with_samples = [&](auto typed) -> Op {
    if constexpr (requires { typed.table; }) use_sample(typed.table);
    if constexpr (requires { typed.weight->shape(); }) use_sample(typed.weight);
    if constexpr (requires { typed.gate_up; }) {
      use_sample(typed.gate_up);
      use_sample(typed.down);
    }
    return typed;
  };
  return real_.scratch_bytes(std::visit(with_samples, op));
}

void MeasuringDevice::launch(const Call& call) {
  std::visit(
      [this]<class AnyOp>(const AnyOp& op) {
        if constexpr (Collective<AnyOp>) sent_bytes_ += sizeof(float) * floats_sent(op);
      },
      call.op);
}

}  // namespace talus
