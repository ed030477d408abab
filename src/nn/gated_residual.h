#pragma once

#include "nn/linear.h"
#include "nn/residual.h"

// Qwen4's gated residual, which takes the place of pre_norm(). As with hyper-connections, the hidden state is several
// streams side by side, but these are never mixed. Every tensor-parallel rank has all of them.
namespace talus::nn {

struct GatedStreamsConfig {
  int count = 1;
  int width = 0;      // of one stream
  int gate_rank = 0;  // of the projection that gates each column of each stream
  float norm_eps = 0;

  int cols() const { return count * width; }
};

// An RMS norm of each stream, with weights of its own. The checkpoint stores them less one.
class StreamNorm {
 public:
  StreamNorm(const Loader& load, const GatedStreamsConfig& config);

  void apply(Recorder& recorder, const Tensor& in, const Tensor& out) const;
  Tensor operator()(Recorder& recorder, const Tensor& in) const;

 private:
  std::vector<Norm> norms_;
};

// Makes one hidden state of the streams: the mean of them, each normalised and gated column by column.
class StreamReader {
 public:
  StreamReader(const Loader& load, const GatedStreamsConfig& config);

  // Returns the normalised streams.
  Tensor write_to(Recorder& recorder, const Tensor& streams, const Tensor& out) const;

 private:
  int count_;
  StreamNorm norm_;
  Linear gate_down_;
  Linear gate_up_;
};

// Joins one sublayer to the streams.
class GatedResidual {
 public:
  GatedResidual(const Loader& load, const GatedStreamsConfig& config);

  // Each stream += a gate of its own * sublayer(what a StreamReader reads)
  template <class Sublayer, class... Extra>
  void operator()(const Forward& pass, const Tensor& streams, const Sublayer& sublayer, const Extra&... extra) const {
    const Recorder::Scope scope(pass);
    const Tensor in = pass.recorder.activations(streams.rows, width_);
    const Tensor update = pass.recorder.activations(streams.rows, width_);
    const Tensor logits = read(pass, streams, in);
    pass.recorder.submit("clear", ClearOp{update});
    sublayer.add_to(pass, in, update, extra...);
    sum_over_ranks(pass, update);
    pass.recorder.submit("add_to_streams", AddToStreamsOp{streams, logits, update, 2});
  }

 private:
  // Returns the logits of the gates on the sublayer's result.
  Tensor read(Recorder& recorder, const Tensor& streams, const Tensor& out) const;

  int width_;
  StreamReader reader_;
  Linear update_gates_;
};

}  // namespace talus::nn
