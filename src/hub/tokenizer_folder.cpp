#include "hub/tokenizer_folder.h"

#include "base/json_field.h"

namespace talus {
namespace {

// In the order in which the Tokenizer prefers them.
std::vector<std::string> vocabulary_file_names() {
  return {"tokenizer.json", "tekken.json", "tiktoken.model", "tokenizer.model", "vocab.json"};
}

}  // namespace

void fetch_tokenizer_files(ModelFolder& folder) {
  for (const std::string& name : vocabulary_file_names()) {
    if (!folder.fetch_if_present(name)) continue;
    if (name == "vocab.json") folder.fetch_if_present("merges.txt");
    if (name == "vocab.json" || name == "tokenizer.model") folder.fetch_if_present("added_tokens.json");
    break;
  }
  folder.fetch_if_present("tokenizer_config.json");
  folder.fetch_if_present("special_tokens_map.json");
  if (!folder.fetch_if_present("chat_template.jinja")) folder.fetch_if_present("chat_template.json");
  folder.fetch_if_present("additional_chat_templates/tool_use.jinja");
}

std::filesystem::path resolve_tokenizer(const CheckpointOptions& options) {
  ModelFolder folder(options, vocabulary_file_names());
  fetch_tokenizer_files(folder);
  // Unless the tokenizer's class is the one that only follows tokenizer.json, the model's type has a say in it.
  const std::filesystem::path settings = folder.path() / "tokenizer_config.json";
  const JsonField kind = (exists(settings) ? JsonField::read(settings) : JsonField::parse("{}", ""))["tokenizer_class"];
  if (!kind.is_string() || kind.string() != "PreTrainedTokenizerFast") folder.fetch_if_present("config.json");
  return folder.path();
}

}  // namespace talus
