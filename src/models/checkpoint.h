#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/model_config.h"
#include "device/stored_matrix.h"

namespace talus {

struct CheckpointOptions {
  std::string model;  // a folder or a hub name
  std::string revision = "main";
  std::string download_dir;    // empty: the hub cache that the environment names
  std::string hf_overrides;    // a JSON object whose keys beat config.json's; may be empty
  std::string quantization;    // a publisher's scheme that the user expects (fp8, compressed-tensors, ascend), or empty
  bool dummy_weights = false;  // random, non-zero weights; no weight file is read or downloaded
};

struct StoredLinear {
  StoredMatrix weight;
  std::vector<float> bias;  // empty if there is none
};

// Reads tensors by name. A missing tensor or a wrong shape is an Error that names the file and the tensor.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  // Whether the checkpoint has the module's weight, in any layout. Dummy weights have every module but a tied head.
  virtual bool has_module(const std::string& module) const = 0;

  // The matrix of `module` (such as "model.layers.0.mlp.up_proj" or "model.embed_tokens") in its stored encoding,
  // whichever publisher's layout holds it. The bias is present if `bias` is set or the layout implies one.
  virtual StoredLinear linear(const std::string& module, int rows, int cols, bool bias) = 0;

  // The one-dimensional tensor `name`, as float32.
  virtual std::vector<float> vector(const std::string& name, int size) = 0;

  // Whether the output head is the embedding matrix: it equals it, or it is absent and the config ties them.
  virtual bool head_is_embedding() = 0;

  // Bytes of all tensors as stored; 0 for dummy weights.
  virtual size_t stored_bytes() const = 0;
};

struct Checkpoint {
  std::filesystem::path folder;
  ModelConfig config;
  GenerationConfig generation;
  std::unique_ptr<TensorSource> tensors;  // shows a progress bar while read, until it is destroyed
};

// Finds or downloads the model, and checks its config and the headers of its weight files.
Checkpoint open_checkpoint(const CheckpointOptions& options);

}  // namespace talus
