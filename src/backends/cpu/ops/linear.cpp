#include <algorithm>

#include "backends/cpu/ops/products.h"

namespace talus::cpu {
namespace {

// The batch is cut into bands of tokens, and an item is one band times one pair of panels. A band stays in the L2 cache
// while the weights stream past it, and is tall enough to hide that stream.
constexpr size_t kBandBytes = size_t{256} << 10;
constexpr int kFewestBandRows = 96;

}  // namespace

bool fuses_epilogue(const LinearOp& op) {
  const Epilogue& epilogue = op.epilogue;
  if (epilogue.accumulate) return !epilogue.gated && epilogue.activation == Activation::identity;
  return !epilogue.gated || op.weight->shape().paired;
}

void lower(const LinearOp& op, Lowering& to) {
  const PackedWeight& weight = packed(op.weight);
  const int matrices = weight.shape().count;
  const View<std::byte> inputs = prepare_inputs(op.in.as<float>(), to.inputs, matrices, weight, to);
  const int band_rows = std::max(kFewestBandRows, static_cast<int>(kBandBytes / weight.input_bytes()));
  const int band_items = matrices * weight.pairs();

  const auto unpacked = to.per_thread<std::byte>(weight.unpacked_bytes());

  const auto count = [=, live = op.in.rows.live] { return ceil_div(*live, band_rows) * band_items; };
  const auto run = [=, &weight, &kernels = to.kernels](const Item& item) {
    const int rows = *op.in.rows.live;
    const int bands = ceil_div(rows, band_rows);
    const int band = item.index / band_items;
    const auto first_row = [&](int64_t index) { return static_cast<int>(rows * index / bands); };
    const int first = first_row(band);
    const int matrix = item.index % band_items / weight.pairs();
    const int pair = item.index % weight.pairs();
    const int next = (item.index + 1) % band_items;

    PanelProduct product = pair_product(
        weight, matrix, pair, item.last ? item.following : weight.pair(next / weight.pairs(), next % weight.pairs()),
        op.epilogue, op.out.floats(first) + matrix * weight.shape().rows, op.out.stride);
    product.rows = first_row(band + 1) - first;
    product.inputs = inputs.row(first) + matrix * weight.input_bytes();
    product.input_stride = inputs.stride;
    product.unpacked = unpacked.row(item.thread);
    set_bias(product, weight, op.bias, 0, pair);
    multiply(kernels, product);
  };
  to.for_items(count, to.outputs + reads(inputs) + writes(unpacked), run).streamed = matrices == 1 ? &weight : nullptr;
  to.op.cost = [=, &weight, live = op.in.rows.live] {
    return product_cost(weight, *live * matrices, *live > 0 ? matrices : 0);
  };
}

}  // namespace talus::cpu
