#pragma once

#include "device/ops/linear.h"

namespace talus {

enum class RouterScore : uint8_t { softmax, sigmoid, sqrt_softplus };

// sqrt(log(1 + exp(x))), in a form that cannot overflow.
TALUS_PORTABLE float sqrt_softplus(float x) {
  return std::sqrt(std::fmax(x, 0.0f) + std::log1p(std::exp(-std::fabs(x))));
}

// How a router's logits become a choice of experts and their weights.
struct Routing {
  RouterScore score = RouterScore::softmax;
  int groups = 1;  // equal runs of experts; a group's score is the sum of its best two
  int kept_groups = 1;
  bool normalize = false;  // the chosen scores are divided by their sum
  float scale = 1;
};

// Picks experts.cols experts a token, best first, ties going to the lower id.
struct RouteOp {
  static constexpr const char* kName = "RouteOp";
  Tensor logits;
  Tensor experts;
  Tensor weights;
  const float* choice_bias;  // or null; affects the choice but not the weights
  Routing routing;
  const float* expert_scales = nullptr;  // or one for each expert, which multiplies its finished weight

  void operands(Operands& op) const {
    op.reads(logits);
    op.writes(experts);
    op.writes(weights);
  }

  void reference(int row) const { route_row(row, std::vector<float>(scratch_floats()).data()); }

  // The same without allocating, for the CPU.
  int scratch_floats() const { return 2 * logits.cols + routing.groups; }
  void route_row(int row, float* scratch) const;
};

// A table names each token's experts. Their weights are sqrt_softplus of their logits, divided by their sum and scaled.
// An expert that a row names twice gets both weights in its first place, and the second becomes -1.
struct RouteByTokenOp {
  static constexpr const char* kName = "RouteByTokenOp";
  Tensor logits;
  Tensor tokens;
  Tensor experts;
  Tensor weights;
  const float* table;  // [vocabulary][experts.cols], whole numbers
  float scale;

  void operands(Operands& op) const {
    op.reads(logits);
    op.reads(tokens);
    op.writes(experts);
    op.writes(weights);
  }

  // It has only a few values to compute, so every device runs this.
  TALUS_PORTABLE void reference(int row) const {
    const float* const listed = table + static_cast<size_t>(*tokens.ints(row)) * experts.cols;
    int32_t* const ids = experts.ints(row);
    float* const chosen = weights.floats(row);
    float total = 0;
    for (int i = 0; i < experts.cols; ++i) {
      const int expert = static_cast<int>(listed[i]);
      const float score = sqrt_softplus(logits.floats(row)[expert]);
      int first = 0;
      while (first < i && ids[first] != expert) ++first;
      ids[i] = first == i ? expert : -1;
      chosen[i] = 0;
      chosen[first] += score;
      total += score;
    }
    for (int i = 0; i < experts.cols; ++i) chosen[i] = chosen[i] / (total + 1e-20f) * scale;
  }
};

// out += weight * down(activation(gate(in)) * up(in)) for each of a token's experts, in ascending order of id.
// A negative id is another rank's expert, and adds nothing. A token's other ids are distinct.
struct ExpertsOp {
  static constexpr const char* kName = "ExpertsOp";
  Tensor in;
  Tensor out;
  Tensor experts;
  Tensor weights;
  const Weight* gate_up;  // a paired stack
  const Weight* down;
  Activation activation;
  SwigluClamp clamp = {};
  // Each is null, or [expert][stored row].
  const float* gate_up_bias = nullptr;
  const float* down_bias = nullptr;

  Epilogue gate() const { return {.activation = activation, .gated = true, .clamp = clamp}; }

  void operands(Operands& op) {
    op.reads(gate_up);
    op.reads(down);
    op.reads(in);
    op.reads(experts);
    op.reads(weights);
    op.writes(out);
  }

  void reference(int row) const {
    const int width = down->shape().cols;
    const int32_t* const ids = experts.ints(row);
    std::vector<float> inner(width);
    for (int expert = 0; expert < down->shape().count; ++expert) {
      const auto choice = std::find(ids, ids + experts.cols, expert) - ids;
      if (choice == experts.cols) continue;
      const auto project = [&](int i) {
        return plain::dot(plain::weight_row(gate_up, expert, i), in.floats(row), in.cols) +
               (gate_up_bias != nullptr ? gate_up_bias[2 * width * expert + i] : 0);
      };
      for (int i = 0; i < width; ++i)
        inner[i] = static_cast<float>(apply_gate(activation, clamp, project(i), project(width + i)));
      for (int i = 0; i < out.cols; ++i) {
        const double sum = plain::dot(plain::weight_row(down, expert, i), inner.data(), width) +
                           (down_bias != nullptr ? down_bias[out.cols * expert + i] : 0);
        out.floats(row)[i] += weights.floats(row)[choice] * static_cast<float>(sum);
      }
    }
  }
};

using ExpertOps = std::variant<RouteOp, RouteByTokenOp, ExpertsOp>;

}  // namespace talus
