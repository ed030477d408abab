#include <nlohmann/json.hpp>

#include "dialects/chat_prompt.h"
#include "dialects/common_fields.h"
#include "dialects/endpoints.h"
#include "dialects/limits.h"

namespace talus {

std::unique_ptr<Reply> tokenize_text(Service& service, const ApiCall& call) {
  const Fields fields = service.read_request(call.body);
  const bool is_chat = fields.find("messages") != nullptr;
  const std::optional<std::string_view> prompt = fields.string("prompt");
  if (!is_chat && !prompt) reject("prompt", "The request needs 'prompt' or 'messages'.");
  const std::string text = is_chat ? render_chat(service, fields) : std::string(*prompt);
  const std::vector<Token> tokens =
      encode_bounded(service, is_chat ? "messages" : "prompt", text,
                     fields.boolean("add_special_tokens").value_or(!is_chat), kMaxLooseTextBytes);

  LazyJson json;
  json.add(R"({{"count":{},"max_model_len":{},"tokens":)", tokens.size(), service.engine().limits().max_model_len);
  json.add_array(tokens);
  json.add(R"(,"token_strs":)");
  if (fields.boolean("return_token_strs").value_or(false)) {
    json.add_array(tokens.size(), [&](std::string& list, size_t i) {
      list += json_string(service.model.tokenizer->token_name(tokens[i]));
    });
  } else {
    json.add("null");
  }
  json.add("}}");
  std::string body;
  json.read(body, body.max_size());
  return fixed_reply(std::move(body));
}

std::unique_ptr<Reply> detokenize_ids(Service& service, const ApiCall& call) {
  const Fields fields = service.read_request(call.body);
  const Tokenizer& tokenizer = service.require_tokenizer("tokens");
  if (fields.find("tokens") == nullptr) reject("tokens", "The request needs 'tokens'.");
  const std::vector<Token> tokens = fields.tokens("tokens", kMaxDetokenizedTokens);
  const int vocabulary = std::max(tokenizer.size(), service.engine().limits().vocab_size);
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary) {
      reject("tokens", "Token id {} is outside the vocabulary of {}.", token, vocabulary);
    }
  }
  return fixed_reply(fmt::format(R"({{"prompt":{}}})", json_string(tokenizer.decode(tokens, false))));
}

std::unique_ptr<Reply> describe_tokenizer(Service& service, const ApiCall& /*call*/) {
  const Tokenizer& tokenizer = service.require_tokenizer("");
  Json info = {{"tokenizer_class", "PreTrainedTokenizerFast"}};
  const std::filesystem::path settings_file = service.model.tokenizer_folder / "tokenizer_config.json";
  if (std::filesystem::exists(settings_file)) {
    const Json settings = read_json_file(settings_file);
    for (const auto& [name, value] : settings.items()) {
      // Older files give a special token as an object that also holds its options.
      if (!value.is_null()) info[name] = value.contains("content") ? value.at("content") : value;
    }
  }
  if (const auto eos = tokenizer.eos_token()) info["eos_token"] = tokenizer.token_name(*eos);
  const ChatTemplate* chat = service.model.chat_template.get();
  info["chat_template"] = chat != nullptr && !chat->source().empty() ? Json(chat->source()) : Json();
  return fixed_reply(dump_json(info));
}

}  // namespace talus
