#include <nlohmann/json.hpp>

#include "api/failures.h"
#include "api/generation.h"
#include "api/requests.h"
#include "flags/engine_flags.h"
#include "flags/foreign_flags.h"
#include "flags/server_flags.h"
#include "flags/spellings.h"
#include "server/chat_prompt.h"

namespace talus {
namespace {

FlagValues library_flag_values(const std::string& model, const std::map<std::string, std::string>& flags) {
  std::vector<FlagSpec> specs = specs_of(engine_flags());
  std::ranges::copy(foreign_flag_specs(), std::back_inserter(specs));
  std::ranges::copy(server_flag_specs({"default-chat-template-kwargs", "disable-log-stats", "generation-config",
                                       "override-generation-config", "structured-outputs-config"}),
                    std::back_inserter(specs));
  FlagValues values;
  for (const auto& [name, text] : flags) {
    const std::optional<SpelledFlag> flag = find_flag("--" + name, specs);
    if (!flag || flag->negated || !flag->keys.empty()) fail("{} is not a flag of the engine", quoted_text(name));
    values[std::string(flag->spec->name)] = {text};
  }
  values["model"] = {model};
  return values;
}

}  // namespace

class LLM::Model : public Service {
  using Service::Service;
};

LLM::LLM(const std::string& model, const std::map<std::string, std::string>& flags) {
  const auto [server, engine] = blaming_the_caller<Error>([&] {
    const FlagValues values = library_flag_values(model, flags);
    return std::pair(server_config(values), engine_config(values));
  });
  model_ = std::make_shared<Model>(server, engine);
}

std::vector<Token> LLM::encode(std::string_view text, bool add_special_tokens) const {
  return blaming_the_caller([&] { return model_->require_tokenizer("prompt").encode(text, add_special_tokens); });
}

std::string LLM::decode(const std::vector<Token>& tokens, bool skip_special_tokens) const {
  return blaming_the_caller([&] { return model_->require_tokenizer("tokens").decode(tokens, skip_special_tokens); });
}

std::optional<Token> LLM::eos_token() const {
  return model_->model.tokenizer ? model_->model.tokenizer->eos_token() : std::nullopt;
}

std::vector<Token> LLM::encode_chat(const std::vector<Message>& messages) const {
  Json list = Json::array();
  for (const auto& [role, content] : messages) list.push_back({{"role", role}, {"content", content}});
  return encode(render_chat(dump_json({{"messages", std::move(list)}})), false);
}

std::string LLM::render_chat(std::string_view request) const {
  return blaming_the_caller<Error>([&] {
    const Fields fields(request);
    const std::string given(fields.string("chat_template").value_or(""));
    if (given.empty()) return talus::render_chat(*model_, fields);
    const LoadedModel& loaded = model_->model;
    model_->require_tokenizer("messages");
    return render_chat_with(*load_chat_template(loaded.tokenizer_folder, given, loaded.config.architecture), *model_,
                            fields);
  });
}

SamplingParams LLM::default_sampling_params() const {
  const GenerationConfig& defaults = model_->defaults;
  SamplingParams params;
  params.temperature = defaults.temperature.value_or(params.temperature);
  params.top_p = defaults.top_p.value_or(params.top_p);
  params.top_k = defaults.top_k.value_or(params.top_k);
  params.min_p = defaults.min_p.value_or(params.min_p);
  params.repetition_penalty = defaults.repetition_penalty.value_or(params.repetition_penalty);
  if (defaults.max_new_tokens) params.max_tokens = defaults.max_new_tokens;
  return params;
}

Generation LLM::generate(const std::vector<Prompt>& prompts) const { return start(prompts, true); }

Generation LLM::stream(const std::vector<Prompt>& prompts) const { return start(prompts, false); }

Generation LLM::start(const std::vector<Prompt>& prompts, bool whole) const {
  std::vector<Request> requests = blaming_the_caller([&] { return requests_for(*model_, prompts); });
  std::shared_ptr<Engine> engine(model_, &model_->engine());
  return Generation(std::make_unique<Generation::State>(std::move(engine), std::move(requests), whole));
}

}  // namespace talus
