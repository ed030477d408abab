#pragma once

#include "device/activation.h"
#include "device/ops/plain.h"

// Ops of manifold-constrained hyper-connections (mHC) and of Qwen4's gated residual, in which the hidden state is
// several residual streams. They lie side by side in a row, so 4 streams of 4,096 have 16,384 columns.
namespace talus {

constexpr int kMaxStreams = 4;  // of mHC

// Turns a row's projections into the weights of its n streams, in place. With x = projection * scale + bias,
//
//   the first n columns, for CollapseStreamsOp, become   sigmoid(x) + eps;
//   the next n, for MixStreamsOp, become                 2 * sigmoid(x);
//   the last n * n, for MixStreamsOp too, become         softmax(each row of x) + eps, balanced by Sinkhorn's method.
//
// That method divides the columns by their sums, and then iterations - 1 times the rows and the columns again. Each
// sum has eps added. A row may also have the first n columns alone.
struct StreamWeightsOp {
  static constexpr const char* kName = "StreamWeightsOp";
  Tensor weights;
  const float* scales;  // [weights.cols]
  const float* biases;  // [weights.cols]
  int streams;
  int iterations;
  float eps;  // above zero

  void operands(Operands& op) const { op.writes(weights); }

  void reference(int row) const { apply<double>(row); }

  // The matrix is padded with zeros, which stay zeros, so that its loops have fixed lengths and it fits in registers.
  template <class T>
  TALUS_PORTABLE void apply(int row) const {
    float* const values = weights.floats(row);
    for (int i = 0; i < streams; ++i) values[i] = static_cast<float>(sigmoid<T>(values, i) + eps);
    if (weights.cols == streams) return;
    for (int i = streams; i < 2 * streams; ++i) values[i] = static_cast<float>(2 * sigmoid<T>(values, i));

    T matrix[kMaxStreams][kMaxStreams] = {};
    for (int i = 0; i < kMaxStreams; ++i) {
      if (i < streams) softmax(values, (2 + i) * streams, matrix[i]);
    }
    balance<true>(matrix);
    for (int iteration = 1; iteration < iterations; ++iteration) {
      balance<false>(matrix);
      balance<true>(matrix);
    }
    for (int i = 0; i < kMaxStreams; ++i) {
      for (int j = 0; j < kMaxStreams; ++j) {
        if (i < streams && j < streams) values[(2 + i) * streams + j] = static_cast<float>(matrix[i][j]);
      }
    }
  }

 private:
  template <class T>
  TALUS_PORTABLE T logit(const float* values, int col) const {
    return T{values[col]} * scales[col] + biases[col];
  }

  template <class T>
  TALUS_PORTABLE T sigmoid(const float* values, int col) const {
    return activate(Activation::sigmoid, logit<T>(values, col));
  }

  template <class T>
  TALUS_PORTABLE void softmax(const float* values, int first, T (&out)[kMaxStreams]) const {
    T largest = logit<T>(values, first);
    for (int j = 1; j < streams; ++j) {
      const T x = logit<T>(values, first + j);
      largest = x > largest ? x : largest;
    }
    T sum = 0;
    for (int j = 0; j < kMaxStreams; ++j) {
      if (j < streams) sum += out[j] = ScalarMath::exp(logit<T>(values, first + j) - largest);
    }
    for (int j = 0; j < kMaxStreams; ++j) {
      if (j < streams) out[j] = out[j] / sum + eps;
    }
  }

  template <bool kColumns, class T>
  TALUS_PORTABLE void balance(T (&matrix)[kMaxStreams][kMaxStreams]) const {
    for (int i = 0; i < kMaxStreams; ++i) {
      T sum = 0;
      for (int j = 0; j < kMaxStreams; ++j) sum += kColumns ? matrix[j][i] : matrix[i][j];
      const T inverse = 1 / (sum + eps);
      for (int j = 0; j < kMaxStreams; ++j) (kColumns ? matrix[j][i] : matrix[i][j]) *= inverse;
    }
  }
};

// out = sum over i of weights[i] * streams[i]
struct CollapseStreamsOp {
  static constexpr const char* kName = "CollapseStreamsOp";
  Tensor streams;
  Tensor weights;
  Tensor out;

  void operands(Operands& op) const {
    op.reads(streams);
    op.reads(weights);
    op.writes(out);
  }

  void reference(int row) const {
    for (int col = 0; col < out.cols; ++col) {
      double sum = 0;
      for (int i = 0; i < weights.cols; ++i)
        sum += double{weights.floats(row)[i]} * streams.floats(row)[i * out.cols + col];
      out.floats(row)[col] = static_cast<float>(sum);
    }
  }
};

// In place, streams[j] = weights[0][j] * update + sum over i of weights[1 + i][j] * streams[i].
struct MixStreamsOp {
  static constexpr const char* kName = "MixStreamsOp";
  Tensor streams;
  Tensor weights;  // (1 + n) x n
  Tensor update;

  void operands(Operands& op) const {
    op.writes(streams);
    op.reads(weights);
    op.reads(update);
  }

  TALUS_PORTABLE int count() const { return streams.cols / update.cols; }

  void reference(int row) const {
    const std::vector<float> old(streams.floats(row), streams.floats(row) + streams.cols);
    for (int j = 0; j < count(); ++j) {
      for (int col = 0; col < update.cols; ++col) {
        double sum = double{weights.floats(row)[j]} * update.floats(row)[col];
        for (int i = 0; i < count(); ++i)
          sum += double{weights.floats(row)[(1 + i) * count() + j]} * old[i * update.cols + col];
        streams.floats(row)[j * update.cols + col] = static_cast<float>(sum);
      }
    }
  }
};

// streams[i] += gain * sigmoid(logits[i]) * update
struct AddToStreamsOp {
  static constexpr const char* kName = "AddToStreamsOp";
  Tensor streams;
  Tensor logits;
  Tensor update;
  float gain;

  void operands(Operands& op) const {
    op.writes(streams);
    op.reads(logits);
    op.reads(update);
  }

  void reference(int row) const {
    for (int col = 0; col < streams.cols; ++col) {
      const double weight = gain * activate(Activation::sigmoid, double{logits.floats(row)[col / update.cols]});
      streams.floats(row)[col] += static_cast<float>(weight * update.floats(row)[col % update.cols]);
    }
  }
};

// logits[i] = the signed square root of queries[i] . keys[i] / sqrt(a stream's width)
struct MatchStreamsOp {
  static constexpr const char* kName = "MatchStreamsOp";
  Tensor logits;
  Tensor queries;
  Tensor keys;

  void operands(Operands& op) const {
    op.writes(logits);
    op.reads(queries);
    op.reads(keys);
  }

  TALUS_PORTABLE int width() const { return keys.cols / logits.cols; }

  // The publisher keeps the root's argument from zero, where its slope is infinite.
  TALUS_PORTABLE float logit(float product) const {
    const float match = product / sqrtf(static_cast<float>(width()));
    return match == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(match), 1e-6f)), match);
  }

  void reference(int row) const {
    for (int i = 0; i < logits.cols; ++i) {
      const double product = plain::dot(queries.floats(row) + i * width(), keys.floats(row) + i * width(), width());
      logits.floats(row)[i] = logit(static_cast<float>(product));
    }
  }
};

using StreamOps = std::variant<StreamWeightsOp, CollapseStreamsOp, MixStreamsOp, AddToStreamsOp, MatchStreamsOp>;

}  // namespace talus
