#pragma once

#include "nn/context.h"

namespace talus {

enum class NormKind { rms, layer };

// Normalises each run of `width` columns.
class Norm {
 public:
  Norm(const LoadContext& load, const std::string& module, int width, float eps, NormKind kind = NormKind::rms)
      : weight_(load.vector(module + ".weight", width)),
        bias_(kind == NormKind::layer ? load.vector(module + ".bias", width) : nullptr),
        width_(width),
        eps_(eps) {}

  Norm(const LoadContext& load, const std::vector<float>& weights, float eps)
      : weight_(load.device.load_vector(weights)),
        bias_(nullptr),
        width_(static_cast<int>(weights.size())),
        eps_(eps) {}

  // Over the hidden state.
  Norm(const LoadContext& load, const std::string& module)
      : Norm(load, module, load.config.hidden_size, load.config.norm_eps) {}

  void apply(Stream& stream, const Matrix& in, const Matrix& out) const {
    stream.submit("norm", NormOp{in, out, weight_, bias_, width_, eps_});
  }

  void apply_in_place(Stream& stream, const Matrix& values) const { apply(stream, values, values); }

  Matrix operator()(Stream& stream, const Matrix& in) const {
    const Matrix out = stream.matrix(in.rows, in.cols);
    apply(stream, in, out);
    return out;
  }

 private:
  const float* weight_;
  const float* bias_;
  int width_;
  float eps_;
};

}  // namespace talus
