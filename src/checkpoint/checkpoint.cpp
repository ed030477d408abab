#include "checkpoint/checkpoint.h"

#include "checkpoint/config_keys.h"
#include "checkpoint/hub.h"
#include "checkpoint/tensor_sources.h"

namespace talus {

std::filesystem::path resolve_tokenizer(const CheckpointOptions& options) {
  if (!std::filesystem::is_directory(options.model)) fail("{}: no such folder", options.model);
  return options.model;
}

Checkpoint open_checkpoint(const CheckpointOptions& options) {
  Checkpoint checkpoint;
  checkpoint.folder = resolve_tokenizer(options);
  const ConfigKeys keys = read_config_keys(checkpoint.folder, options.hf_overrides);
  checkpoint.config = parse_model_config(keys);
  checkpoint.generation = read_generation_config(checkpoint.folder, keys, checkpoint.config.vocab_size);
  Quantization quantization = read_quantization(checkpoint.folder, keys, options.quantization);
  checkpoint.tensors = options.dummy_weights
                           ? make_dummy_tensors(checkpoint.config, quantization)
                           : open_file_tensors(checkpoint.folder, checkpoint.config, std::move(quantization));
  return checkpoint;
}

}  // namespace talus
