#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nn/context.h"

namespace talus {

struct Projection {
  std::string module;
  int rows;
  bool bias = false;
  std::optional<Range> own_rows;  // absent: this rank holds all
};

enum class LinearKind {
  plain,
  gated,  // two projections of equal size, gate then up, giving silu(gate) * up
  exact,  // see WeightShape::exact
};

// Projections of one input, with their outputs side by side. They run as one product where their formats allow.
class Linear {
 public:
  // `name` is a string literal, for profiles. With `own_cols`, this rank has those inputs alone, and computes one
  // term of each output; the bias is part of the first rank's.
  Linear(const LoadContext& load, const char* name, const std::vector<Projection>& projections, int cols,
         LinearKind kind = LinearKind::plain, std::optional<Range> own_cols = {});
  Linear(const char* name, const Weight& weight);

  Matrix operator()(Stream& stream, const Matrix& in) const;
  void write_to(Stream& stream, const Matrix& in, const Matrix& out) const { submit(stream, in, out, false); }
  void add_to(Stream& stream, const Matrix& in, const Matrix& out) const { submit(stream, in, out, true); }

  int outputs() const;
  // Of a single projection.
  const Weight& weight() const { return *products_.front().weight; }

 private:
  struct Product {
    const Weight* weight;
    const float* bias;

    int outputs() const { return weight->shape().rows * weight->shape().count; }
  };

  void submit(Stream& stream, const Matrix& in, const Matrix& out, bool accumulate) const;

  const char* name_;
  std::vector<Product> products_;
};

// Stops the load unless `part`, from `module`, can share a product with `first`.
void require_same_format(const StoredMatrix& first, const StoredMatrix& part, const std::string& module);

}  // namespace talus
