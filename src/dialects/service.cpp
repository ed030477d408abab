#include "dialects/service.h"

#include <algorithm>

#include "dialects/reply.h"

namespace talus {
namespace {

ServerConfig with_a_name(ServerConfig config) {
  if (config.model_names.empty()) config.model_names = {config.model_root};
  return config;
}

// Mistakes in these flags are listed with whatever else stops the load, before any weight moves.
EngineConfig with_blockers_of(const ServerConfig& config, EngineConfig engine) {
  engine.blockers.check([&] { choose_output_formats(config.tool_parser, "", "", ""); });
  engine.blockers.check([&] { choose_output_formats("", config.reasoning_parser, "", ""); });
  engine.blockers.check([&] {
    try {
      if (!config.chat_template_kwargs.empty()) const Fields parsed(config.chat_template_kwargs);
    } catch (const Error&) {
      fail("--default-chat-template-kwargs must be a JSON object");
    }
  });
  return engine;
}

GenerationConfig request_defaults(const ServerConfig& config, const GenerationConfig& publishers) {
  GenerationConfig defaults = config.generation_overrides;
  if (!config.use_model_generation_config) return defaults;
  const auto inherit = [&](auto field) {
    if (!(defaults.*field)) defaults.*field = publishers.*field;
  };
  inherit(&GenerationConfig::temperature);
  inherit(&GenerationConfig::top_p);
  inherit(&GenerationConfig::top_k);
  inherit(&GenerationConfig::min_p);
  inherit(&GenerationConfig::repetition_penalty);
  inherit(&GenerationConfig::max_new_tokens);
  return defaults;
}

}  // namespace

Service::Service(ServerConfig server_config, const EngineConfig& engine_config, const Loader& load)
    : config(with_a_name(std::move(server_config))),
      model(load(with_blockers_of(config, engine_config))),
      formats(choose_output_formats(config.tool_parser, config.reasoning_parser,
                                    model.chat_template ? model.chat_template->source() : "", model.info.architecture)),
      defaults(request_defaults(config, model.generation)),
      metrics(std::make_shared<Metrics>(model_name(), engine().limits(), engine_config.prefix_caching)),
      grammars(model.tokenizer, engine().limits().vocab_size, model.eos_tokens(), formats) {}

const Tokenizer& Service::require_tokenizer(std::string_view parameter) const {
  if (!model.tokenizer) {
    reject(std::string(parameter), "There is no tokenizer (--skip-tokenizer-init), so only token ids are taken.");
  }
  return *model.tokenizer;
}

Fields Service::read_request(std::string_view body, MemoryAccount memory) const {
  Fields fields(body, std::move(memory));
  const std::string_view name = fields.string("model").value_or("");
  if (!name.empty() && std::ranges::find(config.model_names, name) == config.model_names.end()) {
    throw StatusError(404, "model",
                      fmt::format("The model `{:.200}` does not exist. This server has `{}`.", name, model_name()));
  }
  return fields;
}

}  // namespace talus
