#include "nn/linear.h"

#include <algorithm>

#include "base/error.h"

namespace talus {

void require_same_format(const StoredMatrix& first, const StoredMatrix& part, const std::string& module) {
  if (!same_format(first, part)) {
    fail("{} is stored in another format than the matrices that it is computed with, which is not supported", module);
  }
}

Linear::Linear(const LoadContext& load, const char* name, const std::vector<Projection>& projections, int cols,
               LinearKind kind, std::optional<Range> own_cols)
    : name_(name) {
  const bool gated = kind == LinearKind::gated;
  const Range inputs = own_cols.value_or(Range{0, cols});
  std::vector<StoredMatrix> parts;
  std::vector<float> bias;
  const auto load_parts = [&] {
    const int rows = static_cast<int>(bias.size()) / (gated ? 2 : 1);
    const WeightShape shape{.rows = rows, .cols = inputs.count, .gated = gated, .exact = kind == LinearKind::exact};
    const bool biased = std::ranges::any_of(bias, [](float value) { return value != 0; });
    products_.push_back({&load.device.load_weight(shape, [&](int /*index*/) { return parts; }),
                         biased ? load.device.load_vector(bias) : nullptr});
    parts.clear();
    bias.clear();
  };
  for (const Projection& projection : projections) {
    StoredLinear stored = load.tensors.linear(projection.module, projection.rows, cols, projection.bias);
    const Range rows = projection.own_rows.value_or(Range{0, projection.rows});
    stored.weight = slice(stored.weight, rows, inputs);
    if (gated && !parts.empty()) require_same_format(parts.front(), stored.weight, projection.module);
    if (!parts.empty() && !same_format(parts.front(), stored.weight)) load_parts();
    parts.push_back(std::move(stored.weight));
    if (inputs.first > 0) stored.bias.clear();
    stored.bias.resize(projection.rows);
    bias.insert(bias.end(), stored.bias.begin() + rows.first, stored.bias.begin() + rows.end());
  }
  load_parts();
}

Linear::Linear(const char* name, const Weight& weight) : name_(name), products_{{&weight, nullptr}} {}

Matrix Linear::operator()(Stream& stream, const Matrix& in) const {
  const Matrix out = stream.matrix(in.rows, outputs());
  write_to(stream, in, out);
  return out;
}

int Linear::outputs() const {
  int total = 0;
  for (const Product& product : products_) total += product.outputs();
  return total;
}

void Linear::submit(Stream& stream, const Matrix& in, const Matrix& out, bool accumulate) const {
  int first = 0;
  for (const Product& product : products_) {
    stream.submit(name_, LinearOp{in, out.columns(first, product.outputs()), product.weight, product.bias, accumulate});
    first += product.outputs();
  }
}

}  // namespace talus
