#include "backends/cuda/blas.h"

#include "base/error.h"

namespace talus::cuda {
namespace {

constexpr uint64_t kBlasWorkspaceBytes = 32 << 20;  // what NVIDIA advises for Hopper

void check_blas(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

cudaDataType blas_type(Encoding encoding) {
  return encoding == Encoding::f32 ? CUDA_R_32F : encoding == Encoding::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

}  // namespace

Blas::Blas(const Gpu& gpu) : gpu_(gpu), workspace_(gpu.allocate(kBlasWorkspaceBytes)) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "start");
  handle_.reset(handle);

  // Unlike CUBLAS_COMPUTE_32F_FAST_TF32, this compute type never rounds float32 inputs.
  cublasLtMatmulDesc_t product = nullptr;
  check_blas(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  product_.reset(product);
  const int32_t transpose = CUBLAS_OP_T;
  check_blas(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose),
             "describe a product");

  cublasLtMatmulPreference_t preference = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&preference), "set its workspace");
  preference_.reset(preference);
  check_blas(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &kBlasWorkspaceBytes, sizeof kBlasWorkspaceBytes),
             "set its workspace");
}

// cuBLASLt is column-major, so it sees each of our matrices transposed.
Blas::Plan Blas::make_plan(const BlasShape& shape) const {
  const auto row_major = [](Encoding encoding, int rows, int cols, int stride) {
    cublasLtMatrixLayout_t layout = nullptr;
    check_blas(cublasLtMatrixLayoutCreate(&layout, blas_type(encoding), cols, rows, stride), "describe a matrix");
    return Layout(layout);
  };
  Plan plan{row_major(shape.encoding, shape.rows, shape.cols, shape.cols),
            row_major(shape.encoding, shape.tokens, shape.cols, shape.cols),
            row_major(Encoding::f32, shape.tokens, shape.rows, shape.out_stride)};
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check_blas(cublasLtMatmulAlgoGetHeuristic(handle_.get(), product_.get(), plan.weights.get(), plan.in.get(),
                                            plan.out.get(), plan.out.get(), preference_.get(), 1, &best, &found),
             "choose a kernel");
  if (found == 0) fail("cuBLASLt has no kernel for {} tokens by {} x {}", shape.tokens, shape.rows, shape.cols);
  plan.algorithm = best.algo;
  return plan;
}

void Blas::multiply(const BlasShape& shape, const void* weights, const void* in, float* out) {
  auto found = plans_.find(shape);
  if (found == plans_.end()) found = plans_.emplace(shape, make_plan(shape)).first;
  const Plan& plan = found->second;
  const float one = 1;
  const float zero = 0;
  check_blas(cublasLtMatmul(handle_.get(), product_.get(), &one, weights, plan.weights.get(), in, plan.in.get(), &zero,
                            out, plan.out.get(), out, plan.out.get(), &plan.algorithm, workspace_.get(),
                            kBlasWorkspaceBytes, gpu_.stream()),
             "multiply");
}

}  // namespace talus::cuda
