#include "flags/server_flags.h"

#include <algorithm>
#include <cstdlib>

namespace talus {
namespace {

void set_generation_source(ServerConfig& config, const FlagValue& value) {
  config.use_model_generation_config = value.text() == "auto";
  if (value.text() == "auto" || value.text() == "vllm") return;
  const auto file = std::filesystem::path(value.text()) / "generation_config.json";
  if (!std::filesystem::exists(file)) value.refuse("auto, vllm, or a folder that has a generation_config.json");
  config.generation_overrides.override_with(JsonField::read(file));
}

void set_generation_overrides(ServerConfig& config, const FlagValue& value) {
  const JsonField object = value.object();
  warn_of_unused_keys(object, value.flag(),
                      {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_new_tokens"});
  config.generation_overrides.override_with(object);
}

void set_structured_outputs(ServerConfig& config, const FlagValue& value) {
  const JsonField object = value.object();
  warn_of_unused_keys(object, value.flag(), {"disable_any_whitespace", "reasoning_parser"});
  config.compact_json = object["disable_any_whitespace"].boolean_or(false);
  if (object["reasoning_parser"].has_value()) config.reasoning_parser = object["reasoning_parser"].string();
}

// vLLM writes these as a JSON list.
std::vector<std::string> string_list(const FlagValue& value) {
  if (!value.text().starts_with('[')) value.refuse(R"(a JSON list, such as ["*"])");
  std::vector<std::string> strings;
  for (const JsonField& item : JsonField::parse(R"({"list":)" + value.text() + "}", value.flag())["list"].items()) {
    strings.push_back(item.string());
  }
  return strings;
}

std::span<const Flag<BatchConfig>> batch_flags() {
  using C = BatchConfig&;
  using V = const FlagValue&;
  static const Flag<BatchConfig> flags[] = {
      {{"input-file", FlagKind::value, "Requests in OpenAI's batch format, one a line; - for standard input", "-i"},
       [](C c, V v) { c.input = v.text(); }},
      {{"output-file", FlagKind::value, "Where the results go; - for standard output", "-o"},
       [](C c, V v) { c.output = v.text(); }},
      {{"resume", FlagKind::toggle, "Skip the requests that the output file already answers"},
       [](C c, V v) { c.resume = v.enabled(); }},
  };
  return flags;
}

}  // namespace

std::span<const Flag<ServerConfig>> server_flags() {
  using enum FlagKind;
  using C = ServerConfig&;
  using V = const FlagValue&;
  static const Flag<ServerConfig> flags[] = {
      {{"host", value, "Address to listen on [127.0.0.1]"}, [](C c, V v) { c.host = v.text(); }},
      {{"port", value, "Port to listen on; 0 picks a free one [8000]"}, [](C c, V v) { c.port = v.integer(0, 65535); }},
      {{"served-model-name", list, "Names that the model answers to [MODEL]"},
       [](C c, V v) { c.model_names = v.words(); }},
      {{"api-key", list, "Keys that clients may present [VLLM_API_KEY]"},
       [](C c, V v) {
         if (std::ranges::count(v.words(), "") > 0) fail("--api-key is empty");
         c.api_keys = v.words();
       }},
      {{"allowed-origins", json, R"(CORS origins [["*"]])"}, [](C c, V v) { c.cors.origins = string_list(v); }},
      {{"allowed-methods", json, R"(CORS methods [["*"]])"}, [](C c, V v) { c.cors.methods = string_list(v); }},
      {{"allowed-headers", json, R"(CORS headers [["*"]])"}, [](C c, V v) { c.cors.headers = string_list(v); }},
      {{"allow-credentials", toggle, "Allow credentials in CORS requests"},
       [](C c, V v) { c.cors.credentials = v.enabled(); }},

      {{"tool-call-parser", value, "Format of tool calls, or none [chosen from the model]"},
       [](C c, V v) { c.tool_parser = v.text(); }},
      {{"structured-outputs-config", json, "disable_any_whitespace: make structured JSON compact"},
       set_structured_outputs},
      {{"reasoning-parser", value, "Format of reasoning, or none [chosen from the model]"},
       [](C c, V v) { c.reasoning_parser = v.text(); }},
      {{"default-chat-template-kwargs", json, "Template variables for requests that leave them out"},
       [](C c, V v) {
         if (!v.object().empty()) c.chat_template_kwargs = v.text();
       }},
      {{"generation-config", value, "Sampling defaults: auto for the model's, vllm for none, or a folder [auto]"},
       set_generation_source},
      {{"override-generation-config", json, "Sampling defaults that replace those"}, set_generation_overrides},
      {{"return-tokens-as-token-ids", toggle, "Spell the tokens of logprobs as token_id:N"},
       [](C c, V v) { c.return_tokens_as_token_ids = v.enabled(); }},
      {{"disable-log-stats", toggle, "Log no throughput lines"}, [](C c, V v) { c.log_stats = !v.enabled(); }},

      {{"max-num-queued-reqs", value, "Most unfinished choices; beyond it a request gets 429 [4096]"},
       [](C c, V v) { c.max_queued_requests = v.integer(1); }},
      {{"request-memory-mib", value, "Most memory for uploads, open requests and unread replies [up to 1024]"},
       [](C c, V v) { c.request_memory_bytes = static_cast<size_t>(v.integer(1)) << 20; }},
      {{"max-prefill-stall", value, "Seconds by which prompts may delay another reply's next token [0.5]"},
       [](C c, V v) { c.longest_stall_seconds = v.number(0.001, kLongestTimeout); }},
      {{"shutdown-timeout", value, "Seconds that SIGTERM waits for open requests [30]"},
       [](C c, V v) { c.drain_seconds = v.number(0, kLongestTimeout); }},
      {{"client-timeout", value, "Seconds that a client may stall a read or a write [60]"},
       [](C c, V v) { c.client_timeout_seconds = v.number(0.001, kLongestTimeout); }},
  };
  return flags;
}

ServerConfig server_config(const FlagValues& values) {
  ServerConfig config;
  if (const auto model = values.find("model"); model != values.end()) config.model_root = model->second.back();
  if (const char* key = std::getenv("VLLM_API_KEY"); key != nullptr && *key != '\0') config.api_keys = {key};
  apply_flags(server_flags(), values, config);
  return config;
}

std::vector<FlagSpec> server_flag_specs(std::initializer_list<std::string_view> names) {
  std::vector<FlagSpec> specs;
  for (const std::string_view name : names) {
    specs.push_back(std::ranges::find(server_flags(), name, [](const auto& flag) { return flag.spec.name; })->spec);
  }
  return specs;
}

std::vector<FlagSpec> batch_flag_specs() {
  std::vector<FlagSpec> specs = specs_of(batch_flags());
  std::ranges::copy(server_flag_specs({"served-model-name", "tool-call-parser", "structured-outputs-config",
                                       "reasoning-parser", "default-chat-template-kwargs", "generation-config",
                                       "override-generation-config", "return-tokens-as-token-ids"}),
                    std::back_inserter(specs));
  return specs;
}

BatchConfig batch_config(const FlagValues& values) {
  BatchConfig config;
  apply_flags(batch_flags(), values, config);
  return config;
}

}  // namespace talus
