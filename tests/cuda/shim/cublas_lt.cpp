#include <cublasLt.h>

#include <vector>

#include "base/numeric.h"

struct ShimBlas {};

struct ShimProduct {
  int32_t transpose_a = CUBLAS_OP_N;
};

struct ShimPreference {
  uint64_t workspace_bytes = 0;
};

// Column-major.
struct ShimLayout {
  cudaDataType type;
  uint64_t rows;
  uint64_t cols;
  uint64_t stride;

  // The heuristic assumes this alignment unless it is told otherwise.
  bool fits(const void* data) const {
    return reinterpret_cast<uintptr_t>(data) % 256 == 0 &&
           shim::is_device_memory(data, ((cols - 1) * stride + rows) * (type == CUDA_R_32F ? 4 : 2));
  }

  // The columns, or else the rows, one after another.
  std::vector<float> read(const void* data, bool by_column) const {
    std::vector<float> values(rows * cols);
    for (uint64_t col = 0; col < cols; ++col) {
      for (uint64_t row = 0; row < rows; ++row)
        values[by_column ? col * rows + row : row * cols + col] = at(data, col * stride + row);
    }
    return values;
  }

  float at(const void* data, uint64_t index) const {
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[index];
    const uint16_t bits = static_cast<const uint16_t*>(data)[index];
    return type == CUDA_R_16BF ? talus::bf16_to_float(bits) : talus::f16_to_float(bits);
  }
};

namespace {

template <class T>
cublasStatus_t create(T** handle, T value = {}) {
  *handle = new T(value);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(T* handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t set_attribute(T& attribute, const void* value, size_t bytes) {
  if (bytes != sizeof attribute) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

// With float32 sums, A and B have one type. Of the types that C and D may then have, the shim covers float32.
cublasStatus_t check_layouts(const ShimProduct& product, const ShimLayout& a, const ShimLayout& b, const ShimLayout& c,
                             const ShimLayout& d) {
  const bool transposed = product.transpose_a == CUBLAS_OP_T;
  if ((transposed ? a.cols : a.rows) != d.rows || (transposed ? a.rows : a.cols) != b.rows || b.cols != d.cols ||
      c.rows != d.rows || c.cols != d.cols) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  return a.type == b.type && c.type == CUDA_R_32F && d.type == CUDA_R_32F ? CUBLAS_STATUS_SUCCESS
                                                                          : CUBLAS_STATUS_NOT_SUPPORTED;
}

// Of the shim's own copies.
[[gnu::no_sanitize("address", "undefined")]] float dot_product(const float* a, const float* b, uint64_t count) {
  double sum = 0;
  for (uint64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return static_cast<float>(sum);
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "invalid value" : "not supported";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return create(preference); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t /*compute*/,
                                        cudaDataType scale) {
  return scale == CUDA_R_32F ? create(product) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t /*attribute*/, const void* value,
                                              size_t bytes) {
  return set_attribute(product->transpose_a, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t /*attribute*/,
                                                    const void* value, size_t bytes) {
  return set_attribute(preference->workspace_bytes, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t stride) {
  if (rows == 0 || cols == 0 || stride < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(layout, {type, rows, cols, static_cast<uint64_t>(stride)});
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  if (wanted <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  results[0] = {{d->rows, d->cols, b->rows, preference->workspace_bytes}};
  *found = 1;
  return check_layouts(*product, *a, *b, *c, *d);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a, const void* b_data,
                              cublasLtMatrixLayout_t b, const void* beta, const void* c_data, cublasLtMatrixLayout_t c,
                              void* d_data, cublasLtMatrixLayout_t d, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  if (const cublasStatus_t status = check_layouts(*product, *a, *b, *c, *d)) return status;
  if (!a->fits(a_data) || !b->fits(b_data) || !c->fits(c_data) || !d->fits(d_data) || algorithm->m != d->rows ||
      algorithm->n != d->cols || algorithm->k != b->rows || workspace_bytes < algorithm->workspace_bytes ||
      reinterpret_cast<uintptr_t>(workspace) % 256 != 0 || !shim::is_device_memory(workspace, workspace_bytes)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (*static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto multiply = [=, transposed = product->transpose_a == CUBLAS_OP_T, left = *a, right = *b, out = *d] {
    const std::vector<float> rows = left.read(a_data, transposed);
    const std::vector<float> cols = right.read(b_data, true);
    const uint64_t k = right.rows;
    for (uint64_t col = 0; col < out.cols; ++col) {
      for (uint64_t row = 0; row < out.rows; ++row) {
        static_cast<float*>(d_data)[col * out.stride + row] = dot_product(&rows[row * k], &cols[col * k], k);
      }
    }
  };
  return shim::submit(stream, multiply) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}
