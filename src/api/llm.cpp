#include <unistd.h>

#include <mutex>

#include "api/failures.h"
#include "api/generation.h"
#include "api/requests.h"
#include "dialects/chat_prompt.h"
#include "dialects/json_text.h"
#include "flags/engine_flags.h"
#include "flags/foreign_flags.h"
#include "flags/server_flags.h"
#include "flags/spellings.h"

namespace talus {
namespace {

FlagValues library_flag_values(const std::string& model, const std::map<std::string, std::string>& flags) {
  std::vector<FlagSpec> specs = specs_of(engine_flags());
  std::ranges::copy(foreign_flag_specs(), std::back_inserter(specs));
  std::ranges::copy(server_flag_specs({"default-chat-template-kwargs", "disable-log-stats", "generation-config",
                                       "override-generation-config", "reasoning-parser", "structured-outputs-config"}),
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
 public:
  using Service::Service;

  const Tokenizer& tokenizer() const {
    return *blaming_the_caller([&] { return &require_tokenizer(""); });
  }

  // The latest is kept, since a batch of conversations gives the same text for each.
  std::shared_ptr<const ChatTemplate> template_from(std::string_view jinja) {
    require_tokenizer("messages");
    const std::lock_guard lock(mutex_);
    if (!latest_ || latest_->source() != jinja)
      latest_ = compile_chat_template(model.tokenizer_folder, std::string(jinja));
    return latest_;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<const ChatTemplate> latest_;
};

LLM::LLM(const std::string& model, const std::map<std::string, std::string>& flags) {
  const auto [server, engine] = blaming_the_caller<Error>([&] {
    const FlagValues values = library_flag_values(model, flags);
    return std::pair(server_config(values), engine_config(values));
  });
  // A forked child has none of the model's threads to join, and its ranks are the parent's.
  model_.reset(new Model(server, engine), [owner = getpid()](const Model* unused) {
    if (getpid() == owner) delete unused;
  });
}

std::vector<Token> LLM::encode(std::string_view text, bool add_special_tokens) const {
  return blaming_the_caller([&] { return model_->tokenizer().encode(text, add_special_tokens); });
}

std::string LLM::decode(const std::vector<Token>& tokens, bool skip_special_tokens) const {
  return model_->tokenizer().decode(tokens, skip_special_tokens);
}

std::string LLM::token_bytes(Token token) const { return std::string(model_->tokenizer().token_bytes(token)); }

std::optional<Token> LLM::find_token(std::string_view name) const { return model_->tokenizer().find_token(name); }

int LLM::vocabulary_size() const { return model_->tokenizer().size(); }

std::optional<Token> LLM::eos_token() const {
  return model_->model.tokenizer ? model_->model.tokenizer->eos_token() : std::nullopt;
}

std::vector<Token> LLM::encode_chat(const std::vector<Message>& messages) const {
  std::string list;
  for (const auto& [role, content] : messages) {
    append(list, R"({}{{"role":{},"content":{}}})", list.empty() ? "" : ",", json_string(role), json_string(content));
  }
  return encode(render_chat(fmt::format(R"({{"messages":[{}]}})", list)), false);
}

std::string LLM::render_chat(std::string_view request, std::string_view jinja) const {
  return blaming_the_caller<Error>([&] {
    const Fields fields(request);
    return jinja.empty() ? talus::render_chat(*model_, fields)
                         : render_chat_with(*model_->template_from(jinja), *model_, fields);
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
