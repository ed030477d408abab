// Shows the Python tests what open_checkpoint makes of a model.
//
//   checkpoint_probe COMMAND MODEL [revision=R] [download_dir=D] [hf_overrides=JSON]
//
// open, dummy and tokenizer print the model's folder. rope prints the attention scale, the magnitude and the
// frequencies. linears reads lines of "module rows cols has_bias", and writes each weight and bias as raw float32.

#include <cstdio>
#include <iostream>
#include <map>

#include "base/error.h"
#include "hub/tokenizer_folder.h"
#include "models/checkpoint.h"
#include "models/config/decoder_config.h"

namespace talus {
namespace {

void write_floats(const std::vector<float>& values) {
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

void write_linears(TensorSource& tensors) {
  std::string module;
  int rows = 0;
  int cols = 0;
  bool bias = false;
  while (std::cin >> module >> rows >> cols >> bias) {
    const StoredLinear linear = tensors.linear(module, rows, cols, bias);
    std::vector<float> row(cols);
    for (int r = 0; r < rows; ++r) {
      linear.weight.decode_row(r, row.data());
      write_floats(row);
    }
    if (!linear.bias.empty()) write_floats(linear.bias);
  }
}

void probe(const std::vector<std::string>& arguments) {
  const std::string& command = arguments.at(1);
  CheckpointOptions options{.model = arguments.at(2), .dummy_weights = command == "dummy" || command == "rope"};
  const std::map<std::string, std::string*> settings = {{"revision", &options.revision},
                                                        {"download_dir", &options.download_dir},
                                                        {"hf_overrides", &options.hf_overrides}};
  for (size_t i = 3; i < arguments.size(); ++i) {
    const size_t equals = arguments[i].find('=');
    *settings.at(arguments[i].substr(0, equals)) = arguments[i].substr(equals + 1);
  }

  if (command == "tokenizer") return fmt::print("{}\n", resolve_tokenizer(options).string());
  const Checkpoint checkpoint = open_checkpoint(options);
  if (command == "linears") return write_linears(*checkpoint.tensors);
  if (command != "rope") return fmt::print("{}\n", checkpoint.folder.string());
  const auto& config = dynamic_cast<const models::DecoderConfig&>(*checkpoint.config);
  write_floats({config.attention_scale, config.rope.magnitude});
  write_floats(config.rope.inverse_frequencies);
}

}  // namespace
}  // namespace talus

int main(int count, char** arguments) {
  try {
    talus::probe({arguments, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
