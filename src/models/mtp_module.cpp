#include "models/mtp_module.h"

#include "base/error.h"
#include "models/families.h"

namespace talus {
namespace {

std::string find_mtp_module(const LoadContext& load) {
  const ModelConfig& config = load.config;
  std::string module = layer_module(config.layers);
  if (config.mtp_layers == 0) {
    fail("speculative method mtp needs an MTP layer, and this {} config has none (num_nextn_predict_layers); try ngram",
         config.architecture);
  }
  if (!load.tensors.has_module(module + ".eh_proj")) {
    fail("speculative method mtp needs the MTP layer's tensors, and the checkpoint has no {}.eh_proj.weight; try ngram",
         module);
  }
  return module;
}

}  // namespace

MtpModule::MtpModule(const LoadContext& load, const Model& target) : MtpModule(load, target, find_mtp_module(load)) {}

MtpModule::MtpModule(const LoadContext& load, const Model& target, const std::string& module)
    : target_(target),
      embedding_(target.embedding(load)),
      embedding_norm_(load, module + ".enorm"),
      state_norm_(load, module + ".hnorm"),
      merge_(load, "mtp_merge", {{module + ".eh_proj", load.config.hidden_size}}, 2 * load.config.hidden_size),
      layer_(load_decoder_layer(load, load.config.layers)),
      final_norm_(load, module + ".shared_head.norm") {}

void MtpModule::forward(Stream& stream, const AttentionMetadata& metadata, int capacity, const MtpState& in,
                        const MtpState& out) const {
  ForwardPass pass = target_.begin(stream, metadata, capacity);
  const Indices sources = pass.token_column(metadata.device.source_rows);
  pass.keep_selection = in.selection.data != nullptr;
  if (pass.keep_selection) stream.submit("gather", GatherOp<int32_t>{in.selection, sources, pass.selection});

  const int hidden = in.states.cols;
  const Matrix both = stream.matrix(pass.tokens, 2 * hidden);
  embedding_.embed(pass, both.columns(0, hidden));
  stream.submit("gather", GatherOp<float>{in.states, sources, both.columns(hidden, hidden)});
  embedding_norm_.apply_in_place(stream, both.columns(0, hidden));
  state_norm_.apply_in_place(stream, both.columns(hidden, hidden));

  final_norm_.apply(stream, layer_.forward_outputs(pass, merge_(stream, both)), out.states.with_rows(pass.outputs));
  if (out.selection.data != nullptr) {
    stream.submit("gather",
                  GatherOp<int32_t>{pass.selection, pass.output_rows(), out.selection.with_rows(pass.outputs)});
  }
}

}  // namespace talus
