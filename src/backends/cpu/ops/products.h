#pragma once

#include "backends/cpu/lowering.h"

// What dense and expert products share.
namespace talus::cpu {

// Adds the phase that prepares each of the `runs` equal runs of `in`'s columns for `weight`.
inline View<std::byte> prepare_inputs(const Matrix& in, int runs, const PackedWeight& weight, Lowering& to) {
  const auto prepared = to.scratch.take_rows<std::byte>(in.rows, static_cast<int>(runs * weight.input_bytes()));
  to.for_rows(in.rows, {reads(in), writes(prepared)}, [=, &weight, &kernels = to.kernels](int row, int /*member*/) {
    for (int run = 0; run < runs; ++run) {
      kernels.prepare_inputs(weight.format().inputs, in.row(row) + in.cols / runs * run, weight.shape().cols,
                             prepared.row(row) + run * weight.input_bytes());
    }
  });
  return prepared;
}

// A product of one pair of panels that stores into, or gates into, rows starting at `out`. The caller sets the inputs.
inline PanelProduct pair_product(const PackedWeight& weight, int matrix, int pair, const PanelPair& upcoming,
                                 float* out, size_t out_stride) {
  const PanelPair panels = weight.pair(matrix, pair);
  const bool gated = weight.shape().gated;
  return {.format = &weight.format(),
          .panels = {panels[0], panels[1]},
          .upcoming = {upcoming[0], upcoming[1]},
          .epilogue = gated ? Epilogue::gate : Epilogue::store,
          .out = {out + weight.first_row(0, pair), gated ? nullptr : out + weight.first_row(1, pair)},
          .widths = {weight.width(0, pair), weight.width(1, pair)},
          .out_stride = out_stride};
}

inline Cost product_cost(const PackedWeight& weight, double rows, double matrices_read) {
  const int integer_bits = weight.int8_inputs() ? 8 : weight.format().inputs == InputKind::int16 ? 16 : 0;
  return {2 * rows * weight.shape().stored_rows() * weight.shape().cols,
          matrices_read * static_cast<double>(weight.matrix_bytes()), integer_bits};
}

}  // namespace talus::cpu
