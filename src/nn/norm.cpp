#include "nn/norm.h"

namespace talus::nn {
namespace {

// Heads that several ranks hold are all repeated equally often, which leaves their mean square as it is.
std::vector<float> weights_of_gathered_heads(const Loader& load, int heads, int head_dim) {
  const std::vector<float> stored = load.floats("weight", heads * head_dim);
  std::vector<float> weights;
  for (Share share{0, load.share().count}; share.index < share.count; ++share.index) {
    const Range part = share.of_heads(heads, head_dim);
    weights.insert(weights.end(), stored.begin() + part.first, stored.begin() + part.end());
  }
  return weights;
}

}  // namespace

Norm Norm::rms(const Loader& load, int width, float eps) { return {load, load.floats("weight", width), eps}; }

Norm Norm::rms_plus_one(const Loader& load, int width, float eps) {
  std::vector<float> weights = load.floats("weight", width);
  for (float& weight : weights) weight += 1;
  return {load, weights, eps};
}

Norm Norm::layer(const Loader& load, int width, float eps) {
  Norm norm = rms(load, width, eps);
  norm.kind_ = NormKind::layer;
  norm.bias_ = load.vector("bias", width);
  return norm;
}

Norm::Norm(const Loader& load, const std::vector<float>& weights, float eps)
    : weight_(load.device.load_vector(weights)), width_(static_cast<int>(weights.size())), eps_(eps) {}

void Norm::apply(Recorder& recorder, const Tensor& in, const Tensor& out) const {
  recorder.submit("norm", NormOp{in, out, kind_, weight_, bias_, width_, eps_});
}

Tensor Norm::operator()(Recorder& recorder, const Tensor& in) const {
  const Tensor out = recorder.activations(in.rows, in.cols);
  apply(recorder, in, out);
  return out;
}

AllHeadsNorm::AllHeadsNorm(const Loader& load, int heads, int head_dim, float eps)
    : ranks_(load.placement.tensor), norm_(load, weights_of_gathered_heads(load, heads, head_dim), eps) {}

Tensor AllHeadsNorm::operator()(Recorder& recorder, const Tensor& heads) const {
  Tensor all = heads;
  if (ranks_->size() > 1) {
    all = recorder.activations(heads.rows, heads.cols * ranks_->size());
    recorder.submit("all_gather", AllGatherColumnsOp{heads, all, ranks_});
  }
  norm_.apply_in_place(recorder, all);
  return all.columns(heads.cols * ranks_->rank(), heads.cols);
}

}  // namespace talus::nn
