#include "models/checkpoint.h"

#include "hub/model_folder.h"
#include "models/registry.h"
#include "weights/weight_files.h"

namespace talus {
namespace {

// The format of the unquantised tensors, by the config.
WeightFormat read_dtype(const ConfigKeys& keys) {
  const JsonField dtype = keys.overrides["torch_dtype"].or_else(keys["dtype"]).or_else(keys["torch_dtype"]);
  dtype.allow_only({"bfloat16", "float16", "float32"});
  if (!dtype.has_value() || dtype.string() == "float32") return kFloat32;
  return dtype.string() == "float16" ? kFloat16 : kBfloat16;
}

void fetch_tokenizer_files(ModelFolder& folder) {
  const auto fetch_first_of = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (folder.fetch_if_present(name)) return;
    }
  };
  fetch_first_of({"tokenizer.json", "tekken.json", "tiktoken.model"});
  folder.fetch_if_present("tokenizer_config.json");
  folder.fetch_if_present("special_tokens_map.json");
  fetch_first_of({"chat_template.jinja", "chat_template.json"});
}

// Returns the only weight file, or the index.
std::filesystem::path fetch_weight_files(ModelFolder& folder, PublishedQuantization::Method method) {
  // ModelSlim sometimes leaves a copy of the original model's index beside its own files.
  std::vector<std::string> stems = {"model"};
  if (method == PublishedQuantization::Method::modelslim) {
    stems = {"quant_model_weights", "quant_model_weight_w8a8", "quant_model_weight_w8a8_dynamic", "quant_model_weight",
             "model"};
  }
  for (const std::string& stem : stems) {
    const std::string whole = stem + ".safetensors";
    const std::string index = whole + ".index.json";
    const bool index_at_hand = exists(folder.path() / index) && !exists(folder.path() / whole);
    if (!index_at_hand && folder.fetch_if_present(whole)) return folder.path() / whole;
    if (!folder.fetch_if_present(index)) continue;
    for (const std::string& shard : shard_names(folder.path() / index)) folder.fetch(shard);
    return folder.path() / index;
  }
  folder.refuse_if_unanswered(stems.front() + ".safetensors");
  fail("{0}: no {1}.safetensors or {1}.safetensors.index.json; talus reads only safetensors weights",
       folder.path().string(), stems.front());
}

}  // namespace

std::filesystem::path resolve_tokenizer(const CheckpointOptions& options) {
  ModelFolder folder(options, "tokenizer.json");
  fetch_tokenizer_files(folder);
  return folder.path();
}

// The small files are checked first, so that a model that talus cannot run costs no long download.
Checkpoint open_checkpoint(const CheckpointOptions& options) {
  ModelFolder folder(options, "config.json");
  const ConfigKeys keys = ConfigKeys::read(folder.path(), options.hf_overrides);
  const models::Architecture& architecture = models::find_architecture(keys);
  const ConfigKeys text_keys = architecture.complete(keys);
  const WeightFormat dtype = read_dtype(text_keys);
  std::unique_ptr<ModelConfig> config = architecture.read_config(text_keys);
  config->architecture = architecture.name;
  Checkpoint checkpoint{.folder = folder.path(), .config = std::move(config)};

  folder.fetch_if_present("generation_config.json");
  checkpoint.generation = read_generation_config(folder.path(), keys, checkpoint.config->vocab_size);
  folder.fetch_if_present(std::string(kModelSlimDescription));
  PublishedQuantization quantization = read_quantization(folder.path(), text_keys, options.quantization);
  fetch_tokenizer_files(folder);

  if (options.dummy_weights) {
    checkpoint.tensors = make_dummy_tensors(dtype, checkpoint.config->tied_embeddings, quantization);
  } else {
    const std::filesystem::path entry = fetch_weight_files(folder, quantization.method);
    checkpoint.tensors = open_file_tensors(entry, std::move(quantization));
    checkpoint.config->check_tensors(*checkpoint.tensors);
  }
  return checkpoint;
}

}  // namespace talus
