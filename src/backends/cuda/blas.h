#pragma once

#include <cublasLt.h>

#include <compare>
#include <map>

#include "backends/cuda/gpu.h"
#include "backends/host/encoding.h"

namespace talus::cuda {

// out[tokens, rows] = in[tokens, cols] x weights[rows, cols] transposed, all row-major. Sums and `out` are float32.
struct BlasShape {
  Encoding encoding;  // of the weights and of `in`: f32, bf16 or f16
  int tokens;
  int rows;
  int cols;
  int out_stride;

  auto operator<=>(const BlasShape&) const = default;
};

class Blas {
 public:
  explicit Blas(const Gpu& gpu);

  // The three addresses are multiples of 256.
  void multiply(const BlasShape& shape, const void* weights, const void* in, float* out);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Layout weights;
    Layout in;
    Layout out;
    cublasLtMatmulAlgo_t algorithm;
  };

  Plan make_plan(const BlasShape& shape) const;

  const Gpu& gpu_;
  DeviceMemory workspace_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference_;
  std::map<BlasShape, Plan> plans_;
};

}  // namespace talus::cuda
