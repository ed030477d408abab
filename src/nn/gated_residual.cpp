#include "nn/gated_residual.h"

#include "nn/hyper_connection.h"

namespace talus::nn {

StreamNorm::StreamNorm(const Loader& load, const GatedStreamsConfig& config) {
  std::vector<float> weights = load.floats("weight", config.cols());
  for (float& weight : weights) weight += 1;
  for (auto first = weights.begin(); first != weights.end(); first += config.width) {
    norms_.emplace_back(load, std::vector(first, first + config.width), config.norm_eps);
  }
}

void StreamNorm::apply(Recorder& recorder, const Tensor& in, const Tensor& out) const {
  const int width = in.cols / static_cast<int>(norms_.size());
  for (int first = 0; first < in.cols; first += width) {
    norms_[first / width].apply(recorder, in.columns(first, width), out.columns(first, width));
  }
}

Tensor StreamNorm::operator()(Recorder& recorder, const Tensor& in) const {
  const Tensor out = recorder.activations(in.rows, in.cols);
  apply(recorder, in, out);
  return out;
}

StreamReader::StreamReader(const Loader& load, const GatedStreamsConfig& config)
    : count_(config.count),
      norm_(load.at("hc_norm"), config),
      gate_down_(load, "stream_gates_down", {{"input_mix_weight_down", config.gate_rank}}, config.cols()),
      gate_up_(load, "stream_gates_up", {{"input_mix_weight_up", config.cols()}}, config.gate_rank) {}

Tensor StreamReader::write_to(Recorder& recorder, const Tensor& streams, const Tensor& out) const {
  const Tensor normed = norm_(recorder, streams);
  const Tensor low_rank = gate_down_(recorder, normed);
  recorder.submit("scale", ScaleOp{{low_rank, low_rank}, 1 / static_cast<float>(count_)});
  recorder.submit("activation", ActivationOp{{low_rank, low_rank}, Activation::silu});
  const Tensor gated = gate_up_(recorder, low_rank);
  recorder.submit("gate", GateOp{{gated, gated, normed}, Activation::sigmoid});
  write_mean_of_streams(recorder, gated, out);
  return normed;
}

GatedResidual::GatedResidual(const Loader& load, const GatedStreamsConfig& config)
    : width_(config.width),
      reader_(load, config),
      update_gates_(load, "stream_logits", {{"block_inject_weight", config.count}}, config.cols(), {.exact = true}) {}

Tensor GatedResidual::read(Recorder& recorder, const Tensor& streams, const Tensor& out) const {
  const Tensor logits = recorder.tensor(streams.rows, update_gates_.outputs(), DType::float32);
  const Recorder::Scope scope(recorder);
  update_gates_.write_to(recorder, reader_.write_to(recorder, streams, out), logits);
  recorder.submit("scale", ScaleOp{{logits, logits}, 1 / static_cast<float>(logits.cols)});
  return logits;
}

}  // namespace talus::nn
