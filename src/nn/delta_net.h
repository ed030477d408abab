#pragma once

#include "nn/forward.h"
#include "nn/norm.h"

// The recurrent parts of Gated DeltaNet. A family puts its own projections and gates around them.
// Tensor-parallel ranks split the heads.
namespace talus::nn {

// A short depthwise convolution over positions, followed by SiLU. It owns the history of its last inputs.
class CausalConv {
 public:
  // The checkpoint's `weight` is [channels][1][taps], of which this rank has the runs `own`, in that order.
  CausalConv(const Loader& load, int channels, int taps, const std::vector<Range>& own, int dilation = 1);

  void write_to(const Forward& pass, const Tensor& in, const Tensor& out) const;

 private:
  int taps_;
  int dilation_;
  const float* weight_ = nullptr;
  const RowHistory* history_ = nullptr;
};

// The gated delta rule (DeltaRuleOp). It owns one layer's recurrent state.
class DeltaRule {
 public:
  // One tensor that the caller fills, so that a token's whole update is one row.
  struct Inputs {
    Tensor qkv;    // queries, keys and values; the first two are L2-normalised here
    Tensor gates;  // the projections to the decays of each value head, then to the beta of each
  };

  // `heads` are the whole model's. It reads A_log and dt_bias below the loader's module. The bound is for
  // channel decays alone; see ChannelDecaysOp.
  DeltaRule(const Loader& load, const DeltaShape& heads, float log_decay_bound = 0);

  Inputs take_inputs(const Forward& pass) const;
  Tensor operator()(const Forward& pass, const Inputs& inputs) const;

 private:
  int key_cols() const { return own_.key_heads * own_.key_dim; }
  int update_cols() const { return own_.beta_column(own_.value_heads); }
  void activate_gates(Recorder& recorder, const Tensor& gates) const;

  DeltaShape own_;
  float log_decay_bound_;
  Norm query_norm_;
  Norm key_norm_;
  const float* rates_ = nullptr;
  const float* biases_ = nullptr;
  const StateCache* state_;
  const RowHistory* history_;
};

}  // namespace talus::nn
