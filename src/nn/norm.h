#pragma once

#include "device/recorder.h"
#include "nn/loader.h"

namespace talus::nn {

// Normalises each run of `width` columns: a whole hidden state, or each head.
class Norm {
 public:
  // Each reads the `weight` of the loader's module.
  static Norm rms(const Loader& load, int width, float eps);
  // The checkpoint stores the weight less one, as Gemma and Qwen3.5 do.
  static Norm rms_plus_one(const Loader& load, int width, float eps);
  // It reads a `bias` too.
  static Norm layer(const Loader& load, int width, float eps);

  // An RMS norm with the given weights.
  Norm(const Loader& load, const std::vector<float>& weights, float eps);

  void apply(Recorder& recorder, const Tensor& in, const Tensor& out) const;
  void apply_in_place(Recorder& recorder, const Tensor& values) const { apply(recorder, values, values); }
  Tensor operator()(Recorder& recorder, const Tensor& in) const;

 private:
  NormKind kind_ = NormKind::rms;
  const float* weight_;
  const float* bias_ = nullptr;
  int width_;
  float eps_;
};

// An RMS norm over all of a projection's heads at once. Tensor-parallel ranks first gather each other's heads.
class AllHeadsNorm {
 public:
  AllHeadsNorm(const Loader& load, int heads, int head_dim, float eps);

  // Works in place unless it gathers.
  Tensor operator()(Recorder& recorder, const Tensor& heads) const;

 private:
  RankGroup* ranks_;
  Norm norm_;
};

}  // namespace talus::nn
