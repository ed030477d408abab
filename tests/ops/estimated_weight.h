#pragma once

#include <numeric>

#include "ops/product_bounds.h"

namespace talus::test {

// The values that the device keeps for a plain matrix.
inline Values read_weight(OpRig& rig, const Weight& weight) {
  std::vector<int32_t> tokens(weight.shape().rows);
  std::iota(tokens.begin(), tokens.end(), 0);
  const Rows rows = rig.rows(weight.shape().rows);
  const Tensor out = rig.tensor(rows, weight.shape().cols);
  rig.run(EmbedOp{&weight, rig.tensor(rows, 1, tokens), out});
  return rig.read(out);
}

inline StoredMatrix as_stored(const Values& values, int cols) {
  return {.rows = static_cast<int>(values.size()) / cols,
          .cols = cols,
          .data = reinterpret_cast<const std::byte*>(values.data()),
          .row_bytes = cols * sizeof(float)};
}

inline Estimates exactly(const float* values, int count) {
  Estimates estimates;
  for (const float value : std::span(values, count)) estimates.push_back({value});
  return estimates;
}

struct EstimatedWeight {
  const Weight* loaded;
  std::vector<EstimatedMatrix> matrices;
};

// A random weight. If the device quantises it while loading, the estimates start from the values that it keeps, since
// that far larger error would hide any other. QuantisationErrorIsSmall bounds it.
inline EstimatedWeight load_estimated(OpRig& rig, const DeviceOptions& device, const WeightShape& shape,
                                      const WeightFormat& format) {
  Values values;
  EstimatedWeight weight{&rig.random_weight(shape, format, &values)};
  if (device.quantization != Quantization::none) {
    const StoredMatrix stored = as_stored(values, shape.cols);
    values = read_weight(
        rig, rig.device().load_weight({stored.rows, stored.cols}, [&](int) { return std::vector{stored}; }));
  }
  const size_t size = values.size() / shape.count;
  for (size_t first = 0; first < values.size(); first += size) {
    weight.matrices.emplace_back(std::span(values).subspan(first, size), shape.cols,
                                 rounding_of(device, format, shape.cols));
  }
  return weight;
}

}  // namespace talus::test
