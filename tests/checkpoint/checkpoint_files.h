#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "models/checkpoint.h"
#include "models/config/decoder_config.h"
#include "models/registry.h"
#include "support/files.h"

namespace talus::test {

struct TensorToWrite {
  std::string name;
  std::string dtype;
  std::string shape;  // "2, 3"
  std::string bytes;
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string safetensors_with_header(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

inline std::string safetensors_of(const std::vector<TensorToWrite>& tensors) {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string data;
  for (const TensorToWrite& tensor : tensors) {
    header += fmt::format(R"(, "{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})", tensor.name,
                          tensor.dtype, tensor.shape, data.size(), data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  return safetensors_with_header(header + "}", data);
}

// A checkpoint whose config is an architecture's defaults, except for `keys`.
class CheckpointFolder : public TemporaryFolder {
 public:
  explicit CheckpointFolder(const std::string& keys = "", const std::string& architecture = "Llama") {
    const std::string name = architecture == "GPT2" ? "GPT2LMHeadModel" : architecture + "ForCausalLM";
    write("config.json", fmt::format(R"({{"architectures": ["{}"]{}{}}})", name, keys.empty() ? "" : ", ", keys));
  }

  Checkpoint open() const { return open_checkpoint({.model = path()}); }

  Checkpoint open_with(const std::vector<TensorToWrite>& tensors) const {
    std::filesystem::remove(path() / "model.safetensors");
    write("model.safetensors", safetensors_of(tensors));
    return open();
  }

  Checkpoint open_dummy(const std::string& overrides = "") const {
    return open_checkpoint({.model = path(), .hf_overrides = "{" + overrides + "}", .dummy_weights = true});
  }
};

// The part of a family's config that all decoders have.
struct CommonConfig final : models::DecoderConfig {
  explicit CommonConfig(const DecoderConfig& config) : DecoderConfig(config) {}
  std::unique_ptr<Model> load(const nn::Loader& /*root*/) const override { return nullptr; }
};

inline CommonConfig config_of(const std::string& architecture, const std::string& keys = "",
                              const std::string& overrides = "") {
  const Checkpoint checkpoint = CheckpointFolder(keys, architecture).open_dummy(overrides);
  return CommonConfig(dynamic_cast<const models::DecoderConfig&>(*checkpoint.config));
}

// As the family reads them, with its defaults.
inline ConfigKeys keys_of(const std::string& architecture, const std::string& keys = "",
                          const std::string& overrides = "") {
  const ConfigKeys given = ConfigKeys::read(CheckpointFolder(keys, architecture).path(), "{" + overrides + "}");
  return models::find_architecture(given).complete(given);
}

inline std::vector<float> values_of(const StoredMatrix& matrix) {
  std::vector<float> values(static_cast<size_t>(matrix.rows) * matrix.cols);
  for (int row = 0; row < matrix.rows; ++row) matrix.decode_row(row, &values[static_cast<size_t>(row) * matrix.cols]);
  return values;
}

// The action fails with one line that holds each of `parts`.
template <class Action>
void expect_refusal(Action action, const std::vector<std::string>& parts) {
  const std::string message = error_of(action);
  for (const std::string& part : parts) EXPECT_THAT(message, testing::HasSubstr(part));
  EXPECT_EQ(message.find('\n'), std::string::npos) << message;
}

}  // namespace talus::test
