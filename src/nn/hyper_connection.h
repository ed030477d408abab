#pragma once

#include "nn/linear.h"
#include "nn/residual.h"

// Manifold-constrained hyper-connections (mHC), which take the place of pre_norm(). The hidden state is several streams
// side by side. A sublayer reads a weighted sum of them, and its result is added to each while they are mixed. Every
// tensor-parallel rank has all of the streams.
namespace talus::nn {

struct StreamsConfig {
  int count = 1;  // at most kMaxStreams
  int width = 0;  // of one stream
  int sinkhorn_iterations = 1;
  float eps = 0;  // see StreamWeightsOp
  float norm_eps = 0;
};

// Projects each token's streams to their weights. It reads the tensors PREFIXfn, PREFIXbase and PREFIXscale below the
// loader's module, for a prefix such as "hc_attn_".
class StreamWeights {
 public:
  enum class Use { collapse, collapse_and_mix };

  StreamWeights(const Loader& load, const std::string& prefix, const StreamsConfig& config, Use use);

  // Laid out as StreamWeightsOp describes.
  Tensor operator()(Recorder& recorder, const Tensor& streams) const;
  Tensor collapse(Recorder& recorder, const Tensor& streams, const Tensor& weights) const;
  void mix(Recorder& recorder, const Tensor& streams, const Tensor& weights, const Tensor& update) const;

 private:
  StreamsConfig config_;
  Norm norm_;
  Linear projection_;
  const float* scales_ = nullptr;
  const float* biases_;
};

// Joins one sublayer to the streams.
class HyperConnection {
 public:
  HyperConnection(const Loader& load, const std::string& prefix, const StreamsConfig& config)
      : weights_(load, prefix, config, StreamWeights::Use::collapse_and_mix) {}

  // streams = mix(streams, sublayer(norm(collapse(streams))))
  template <class Sublayer, class... Extra>
  void operator()(const Forward& pass, const Tensor& streams, const Norm& norm, const Sublayer& sublayer,
                  const Extra&... extra) const {
    const Recorder::Scope scope(pass);
    const Tensor weights = weights_(pass, streams);
    const Tensor in = weights_.collapse(pass, streams, weights);
    const Tensor update = pass.recorder.activations(in.rows, in.cols);
    norm.apply_in_place(pass, in);
    pass.recorder.submit("clear", ClearOp{update});
    sublayer.add_to(pass, in, update, extra...);
    sum_over_ranks(pass, update);
    weights_.mix(pass, streams, weights, update);
  }

 private:
  StreamWeights weights_;
};

// The two ways to end with one stream: a sum with learned weights, and the mean.
class HyperHead {
 public:
  HyperHead(const Loader& load, const std::string& prefix, const StreamsConfig& config)
      : weights_(load, prefix, config, StreamWeights::Use::collapse) {}

  Tensor operator()(Recorder& recorder, const Tensor& streams) const {
    return weights_.collapse(recorder, streams, weights_(recorder, streams));
  }

 private:
  StreamWeights weights_;
};

void write_mean_of_streams(Recorder& recorder, const Tensor& streams, const Tensor& mean);
Tensor mean_of_streams(Recorder& recorder, const Tensor& streams, int count);

}  // namespace talus::nn
