#include "nn/hyper_connection.h"

namespace talus::nn {
namespace {

int stream_weight_cols(int streams, StreamWeights::Use use) {
  return use == StreamWeights::Use::collapse ? streams : (2 + streams) * streams;
}

}  // namespace

StreamWeights::StreamWeights(const Loader& load, const std::string& prefix, const StreamsConfig& config, Use use)
    : config_(config),
      norm_(load, std::vector(static_cast<size_t>(config.count) * config.width, 1.0f), config.norm_eps),
      projection_("stream_logits", load_parameter(load, prefix + "fn", stream_weight_cols(config.count, use),
                                                  config.count * config.width)),
      biases_(load.vector(prefix + "base", projection_.outputs())) {
  // The checkpoint has one scale for each of the row's parts.
  const std::vector<float> stored = load.floats(prefix + "scale", use == Use::collapse ? 1 : 3);
  std::vector<float> scales(projection_.outputs());
  for (int col = 0; col < std::ssize(scales); ++col) scales[col] = stored[std::min(col / config.count, 2)];
  scales_ = load.device.load_vector(scales);
}

Tensor StreamWeights::operator()(Recorder& recorder, const Tensor& streams) const {
  const Tensor weights = recorder.tensor(streams.rows, projection_.outputs(), DType::float32);
  const Recorder::Scope scope(recorder);
  projection_.write_to(recorder, norm_(recorder, streams), weights);
  recorder.submit("stream_weights",
                  StreamWeightsOp{weights, scales_, biases_, config_.count, config_.sinkhorn_iterations, config_.eps});
  return weights;
}

Tensor StreamWeights::collapse(Recorder& recorder, const Tensor& streams, const Tensor& weights) const {
  const Tensor out = recorder.activations(streams.rows, config_.width);
  recorder.submit("collapse_streams", CollapseStreamsOp{streams, weights.columns(0, config_.count), out});
  return out;
}

void StreamWeights::mix(Recorder& recorder, const Tensor& streams, const Tensor& weights, const Tensor& update) const {
  recorder.submit("mix_streams",
                  MixStreamsOp{streams, weights.columns(config_.count, weights.cols - config_.count), update});
}

void write_mean_of_streams(Recorder& recorder, const Tensor& streams, const Tensor& mean) {
  const int width = mean.cols;
  const int count = streams.cols / width;
  Tensor sum = streams.columns(0, width);
  for (int i = 1; i < count; ++i) {
    recorder.submit("add", AddOp{{mean, sum, streams.columns(i * width, width)}});
    sum = mean;
  }
  recorder.submit("scale", ScaleOp{{mean, sum}, 1 / static_cast<float>(count)});
}

Tensor mean_of_streams(Recorder& recorder, const Tensor& streams, int count) {
  const Tensor mean = recorder.activations(streams.rows, streams.cols / count);
  write_mean_of_streams(recorder, streams, mean);
  return mean;
}

}  // namespace talus::nn
