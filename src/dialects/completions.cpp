#include <algorithm>

#include "dialects/common_fields.h"
#include "dialects/echo.h"
#include "dialects/endpoints.h"
#include "dialects/footprint.h"
#include "dialects/limits.h"
#include "dialects/logprobs.h"
#include "text/token_offsets.h"

namespace talus {
namespace {

constexpr LengthRules kCompletionLengths = {
    .prompt_field = "prompt", .max_tokens_field = "max_tokens", .default_max_tokens = 16, .add_special_tokens = true};

// Follows one choice's "text", to give the offsets of its tokens there. All counts are of characters.
struct ChoiceText {
  std::optional<DecodedOffsets> decoded;  // absent without a tokenizer
  size_t echoed = 0;
  size_t generated = 0;
  size_t last_offset = 0;

  void add_offsets(const ChoiceOutput& output, std::vector<size_t>& offsets) {
    generated += count_characters(output.text);
    for (const Token token : output.tokens) {
      size_t offset = decoded ? decoded->push(token) : 0;
      if (output.finished) offset = std::min(offset, generated);  // a stop string is cut from the text
      last_offset = std::max(last_offset, offset);
      offsets.push_back(echoed + last_offset);
    }
  }
};

class CompletionWriter : public ChoiceWriter {
 public:
  CompletionWriter(const Service& service, const Fields& fields, int choices_per_prompt)
      : tokenizer_(service.model.tokenizer.get()),
        choices_per_prompt_(choices_per_prompt),
        echo_(fields.boolean("echo").value_or(false)),
        token_ids_(fields.boolean("return_token_ids").value_or(false)),
        logprobs_(read_logprob_count(fields, "logprobs")),
        prompt_logprobs_(read_prompt_logprobs(fields)),
        scores_(tokenizer_,
                fields.boolean("return_tokens_as_token_ids").value_or(service.config.return_tokens_as_token_ids)) {}

  bool repeats_prompt() const { return echo_ || token_ids_ || prompt_logprobs_; }

  void ask_for_logprobs(SamplingSettings& sampling) const {
    sampling.logprobs = logprobs_;
    sampling.prompt_logprobs = echo_ ? std::max(logprobs_, prompt_logprobs_) : prompt_logprobs_;
  }

  void add_prompt(const Request& request, std::optional<std::string_view> text, const PromptEdges& edges) {
    Prompt& prompt = prompts_.emplace_back();
    if (repeats_prompt()) prompt.tokens = request.prompt;
    if (echo_) prompt.echo.emplace(text, edges);
    if (logprobs_ && tokenizer_ != nullptr)
      prompt.output_offsets.emplace(*tokenizer_, request.prompt, request.skip_special_tokens);
  }

  void write_choice(LazyJson& json, const ChoiceOutput& output, bool first) override {
    const Prompt& prompt = prompts_[output.choice / choices_per_prompt_];
    const ScoredTokens scored_prompt = {prompt.tokens, output.prompt_logprobs};
    const bool echoes = echo_ && first;
    const std::string echoed = echoes ? prompt.echo->text(tokenizer_, prompt.tokens) : "";
    json.add(R"(,"text":{},"finish_reason":{},"logprobs":)",
             echoes ? json_string(echoed + output.text) : json_string(output.text), finish_reason_json(output));
    if (logprobs_) {
      std::vector<size_t> offsets = echoes ? prompt.echo->offsets(tokenizer_, prompt.tokens) : std::vector<size_t>();
      if (texts_.empty()) texts_.resize(prompts_.size() * choices_per_prompt_);
      if (first) texts_[output.choice] = {prompt.output_offsets, count_characters(echoed)};
      texts_[output.choice].add_offsets(output, offsets);
      scores_.add_completion(json, echoes ? scored_prompt : ScoredTokens{}, {output.tokens, output.logprobs},
                             *logprobs_, std::move(offsets));
    } else {
      json.add("null");
    }
    if (prompt_logprobs_) {
      json.add(R"(,"prompt_logprobs":)");
      scores_.add_prompt(json, scored_prompt, *prompt_logprobs_);
    }
    if (token_ids_ && first) {
      json.add(R"(,"prompt_token_ids":)");
      json.add_array(prompt.tokens);
    }
    if (token_ids_) {
      json.add(R"(,"token_ids":)");
      json.add_array(output.tokens);
    }
  }

 private:
  struct Prompt {
    std::vector<Token> tokens;
    std::optional<EchoedPrompt> echo;
    std::optional<DecodedOffsets> output_offsets;  // as each of its choices starts
  };

  const Tokenizer* tokenizer_;
  const int choices_per_prompt_;
  const bool echo_;
  const bool token_ids_;
  const std::optional<int> logprobs_;
  const std::optional<int> prompt_logprobs_;
  const LogprobWriter scores_;
  std::vector<Prompt> prompts_;
  std::vector<ChoiceText> texts_;  // for each choice
};

}  // namespace

std::unique_ptr<Reply> create_completion(Service& service, const ApiCall& call) {
  const Fields fields = service.read_request(call.body, call.memory);
  Request shared = read_sampling(service, fields);
  auto writer = std::make_unique<CompletionWriter>(service, fields, shared.choices);
  writer->ask_for_logprobs(shared.sampling);

  GenerationJob job{.options = read_stream_options(fields),
                    .id = "cmpl-" + read_request_id(fields, call),
                    .object = "text_completion",
                    .repeats_prompt = writer->repeats_prompt(),
                    .grammar = read_output_format(service, fields)};
  MemoryLease copies(call.memory);  // each prompt gets its own stop strings and biases
  for (RawPrompt& prompt : fields.prompts("prompt", kMaxPrompts)) {
    const std::optional<std::string_view> text = prompt.text;
    copies.resize((job.requests.size() + 1) * settings_bytes(shared));
    Request& request = job.requests.emplace_back(shared);
    const PromptEdges edges = set_prompt(service, fields, kCompletionLengths, std::move(prompt), request);
    writer->add_prompt(request, text, edges);
  }
  job.writer = std::move(writer);
  if (fields.is_set("echo")) job.writer_bytes = call.body.size();
  copies.resize(0);  // the reply counts them from here on
  return start_generation(service, std::move(job), call);
}

}  // namespace talus
