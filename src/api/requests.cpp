#include "api/requests.h"

#include <semaphore>

#include "base/error.h"
#include "base/interrupt.h"
#include "dialects/structured_output.h"

namespace talus {
namespace {

Request unconstrained_request(const Prompt& prompt, int max_model_len) {
  const SamplingParams& params = prompt.params;
  Request request{.prompt = prompt.tokens,
                  .sampling = {.temperature = params.temperature,
                               .top_k = params.top_k,
                               .top_p = params.top_p,
                               .min_p = params.min_p,
                               .repetition_penalty = params.repetition_penalty,
                               .frequency_penalty = params.frequency_penalty,
                               .presence_penalty = params.presence_penalty,
                               .logit_bias = {params.logit_bias.begin(), params.logit_bias.end()},
                               .min_tokens = params.min_tokens,
                               .logprobs = params.logprobs,
                               .prompt_logprobs = params.prompt_logprobs},
                  .seed = params.seed,
                  .choices = params.n,
                  .max_tokens = params.max_tokens,
                  .stop = params.stop,
                  .stop_tokens = params.stop_token_ids,
                  .ignore_eos = params.ignore_eos,
                  .include_stop_in_output = params.include_stop_str_in_output,
                  .skip_special_tokens = params.skip_special_tokens};
  // Unlike its server, vLLM's library lets the context cut a reply short.
  const auto room = static_cast<int>(std::max<int64_t>(max_model_len - std::ssize(prompt.tokens), 0));
  if (params.max_tokens > room) request.max_tokens.reset();
  if (!request.max_tokens) request.sampling.min_tokens = std::min(params.min_tokens, room);
  return request;
}

Constraint compile_constraint(Service& service, const std::string& structured_outputs) {
  if (structured_outputs.empty()) return {};
  const Fields fields(R"({"structured_outputs":)" + structured_outputs + "}");
  const std::optional<GrammarRequest> format = read_output_format(service, fields);
  if (!format) reject("structured_outputs", "structured_outputs needs json, json_object, regex, choice or grammar");

  std::binary_semaphore compiled(0);
  const GrammarCompiler::Ticket ticket(service.grammars, format->spec, [&] { compiled.release(); });
  for (;; InterruptCheck::poll()) {
    if (auto grammar = compiled_grammar(ticket, format->field))
      return {.grammar = std::move(grammar), .field = format->field};
    (void)compiled.try_acquire_for(kInterruptInterval);
  }
}

}  // namespace

std::vector<Request> requests_for(Service& service, const std::vector<Prompt>& prompts) {
  std::vector<Request> requests;
  std::map<std::string_view, Constraint> constraints;  // by SamplingParams::structured_outputs
  for (const Prompt& prompt : prompts) {
    try {
      Request request = unconstrained_request(prompt, service.engine().limits().max_model_len);
      service.engine().validate(request);
      const auto [known, is_new] = constraints.try_emplace(prompt.params.structured_outputs);
      if (is_new) known->second = compile_constraint(service, prompt.params.structured_outputs);
      request.constraint = known->second;
      // As in vLLM, only a parser that was asked for applies, since the prompt need not be a chat.
      if (request.constraint.grammar && !service.config.reasoning_parser.empty()) {
        request.constraint.reasoning =
            opening_reasoning(service.formats.reasoning, service.model.tokenizer->decode(prompt.tokens, false));
      }
      requests.push_back(std::move(request));
    } catch (const InvalidRequest& error) {
      if (prompts.size() == 1) throw;
      reject(error.parameter(), "prompt {}: {}", requests.size(), error.what());
    }
  }
  return requests;
}

}  // namespace talus
