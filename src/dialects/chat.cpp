#include <algorithm>

#include "dialects/call_ids.h"
#include "dialects/chat_prompt.h"
#include "dialects/common_fields.h"
#include "dialects/endpoints.h"
#include "dialects/footprint.h"
#include "dialects/logprobs.h"
#include "text/parsers/answer_finder.h"

namespace talus {
namespace {

// Starts a member of the object that `text` holds, which has no braces yet.
template <class... Args>
void append_member(std::string& text, fmt::format_string<Args...> format, Args&&... args) {
  if (!text.empty()) text += ',';
  append(text, format, std::forward<Args>(args)...);
}

std::string tool_calls_json(const std::vector<ToolCallDelta>& calls, const CallIds& ids, bool stream) {
  std::string list;
  for (const ToolCallDelta& call : calls) {
    std::string members;
    if (stream) append_member(members, R"("index":{})", call.index);
    std::string function;
    if (!call.name.empty()) {
      append_member(members, R"("id":{},"type":"function")", json_string(ids.make(call)));
      append_member(function, R"("name":{})", json_string(call.name));
    }
    append_member(function, R"("arguments":{})", json_string(call.arguments));
    append_member(list, R"({{{},"function":{{{}}}}})", members, function);
  }
  return list;
}

// The members of a whole "message" or of a streamed "delta".
std::string message_json(const OutputDelta& delta, const CallIds& ids, bool stream, bool first) {
  std::string members = first ? R"("role":"assistant")" : "";
  if (!delta.content.empty() || (delta.reasoning.empty() && delta.tool_calls.empty())) {
    append_member(members, R"("content":{})", json_string(delta.content));
  } else if (first) {
    append_member(members, R"("content":null)");
  }
  // Clients are split between the two names.
  if (!delta.reasoning.empty()) {
    append_member(members, R"("reasoning":{0},"reasoning_content":{0})", json_string(delta.reasoning));
  }
  if (!delta.tool_calls.empty()) {
    append_member(members, R"("tool_calls":[{}])", tool_calls_json(delta.tool_calls, ids, stream));
  }
  return members;
}

class ChatWriter : public ChoiceWriter {
 public:
  ChatWriter(const Service& service, const Fields& fields, const Request& request, const ParserRequest& parsing)
      : stream_(fields.is_set("stream")),
        token_ids_(fields.boolean("return_token_ids").value_or(false)),
        reasoning_(fields.boolean("include_reasoning").value_or(true)),
        parallel_calls_(fields.boolean("parallel_tool_calls").value_or(true)),
        logprobs_(request.sampling.logprobs.has_value()),
        prompt_logprobs_(request.sampling.prompt_logprobs),
        scores_(service.model.tokenizer.get(),
                fields.boolean("return_tokens_as_token_ids").value_or(service.config.return_tokens_as_token_ids)),
        call_ids_(service.formats.tools, fields),
        parsers_(OutputParser::for_choices(parsing, request.choices)) {
    if (repeats_prompt()) prompt_ = request.prompt;
  }

  bool repeats_prompt() const { return token_ids_ || prompt_logprobs_; }

  void write_choice(LazyJson& json, const ChoiceOutput& output, bool first) override {
    OutputParser& parser = parsers_[output.choice];
    OutputDelta delta = parser.push(output.text);
    if (output.finished) delta.append(parser.finish());
    if (!reasoning_) delta.reasoning.clear();
    if (!parallel_calls_) std::erase_if(delta.tool_calls, [](const ToolCallDelta& call) { return call.index > 0; });

    // A call that max_tokens cut short still reports "length", so that the client does not run it.
    const bool called =
        output.finished && output.finished->reason == FinishReason::stop && parser.tool_call_count() > 0;
    json.add(R"(,"{}":{{{}}},"finish_reason":{},"logprobs":)", stream_ ? "delta" : "message",
             message_json(delta, call_ids_, stream_, first), called ? R"("tool_calls")" : finish_reason_json(output));
    logprobs_ ? scores_.add_chat(json, {output.tokens, output.logprobs}) : json.add("null");
    if (token_ids_) {
      json.add(R"(,"token_ids":)");
      json.add_array(output.tokens);
    }
    if (prompt_logprobs_ && output.choice == 0) prompt_scores_ = output.prompt_logprobs;
  }

  void write_extras(LazyJson& json) override {
    if (std::exchange(wrote_prompt_, true)) return;
    if (token_ids_) {
      json.add(R"(,"prompt_token_ids":)");
      json.add_array(prompt_);
    }
    if (prompt_logprobs_) {
      json.add(R"(,"prompt_logprobs":)");
      scores_.add_prompt(json, {prompt_, prompt_scores_}, *prompt_logprobs_);
    }
  }

 private:
  const bool stream_;
  const bool token_ids_;
  const bool reasoning_;
  const bool parallel_calls_;
  const bool logprobs_;
  const std::optional<int> prompt_logprobs_;
  const LogprobWriter scores_;
  const CallIds call_ids_;
  std::vector<OutputParser> parsers_;  // one a choice
  std::vector<Token> prompt_;
  std::vector<TokenLogprobs> prompt_scores_;
  bool wrote_prompt_ = false;
};

std::optional<int> read_chat_logprobs(const Fields& fields) {
  const int alternatives = read_logprob_count(fields, "top_logprobs").value_or(0);
  if (fields.boolean("logprobs").value_or(false)) return alternatives;
  if (alternatives > 0) reject("top_logprobs", "'top_logprobs' needs 'logprobs' to be true.");
  return std::nullopt;
}

LengthRules chat_lengths(const Fields& fields) {
  const char* name = fields.is_set("max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
  if (fields.integer(name) == 0) reject(name, "'{}' must be at least 1.", name);
  return {.prompt_field = "messages", .max_tokens_field = name};
}

// A forced call replaces `grammar`. Any other grammar holds for the answer, if the model gives one and no call.
ParserRequest read_parsing(const Service& service, const Fields& fields, std::string_view prompt,
                           std::optional<GrammarRequest>& grammar) {
  ParserRequest parsing{.formats = service.formats, .tools = read_tools(fields), .prompt = prompt};
  if (std::optional<ForcedCall> call = read_forced_call(service, fields, parsing.tools)) {
    parsing.formats.tools = call->name.empty() ? ToolFormat::required_array : ToolFormat::named_arguments;
    parsing.named_tool = call->name;
    grammar = std::move(call->grammar);
  } else if (parsing.tools == nullptr || fields.string("tool_choice") == "none") {
    parsing.formats.tools = ToolFormat::none;
  } else if (grammar) {
    parsing.formats.tools = allow_calls(service, *parsing.tools, prompt, *grammar);
  } else if (parsing.formats.tools == ToolFormat::none && service.config.tool_parser.empty()) {
    reject("tools",
           "This model's chat template shows no format of tool calls that talus knows. Set 'tool_choice' to 'required' "
           "or to one function, which works with any model. Or start talus with a --chat-template that describes "
           "tools, and name its format with --tool-call-parser.");
  }
  return parsing;
}

bool parser_needs_special_tokens(const Tokenizer& tokenizer, const OutputFormats& formats) {
  return needs_special_tokens(formats) || ends_reasoning_with_special_token(tokenizer, formats.reasoning);
}

void stop_at_end_of_turn(const Service& service, const OutputFormats& formats, Request& request) {
  if (request.ignore_eos) return;
  for (const std::string_view name : turn_ending_tokens(formats)) {
    const std::optional<Token> token = service.model.tokenizer->find_token(name);
    if (!token || *token >= service.engine().limits().vocab_size) continue;
    if (std::ranges::count(service.model.eos_tokens(), *token) == 0) request.stop_tokens.push_back(*token);
  }
}

}  // namespace

std::unique_ptr<Reply> create_chat_completion(Service& service, const ApiCall& call) {
  const Fields fields = service.read_request(call.body, call.memory);
  if (fields.is_set("echo")) reject("echo", "talus supports 'echo' only on /v1/completions.");
  Request request = read_sampling(service, fields);
  request.sampling.logprobs = read_chat_logprobs(fields);
  request.sampling.prompt_logprobs = read_prompt_logprobs(fields);

  const std::string prompt = render_chat(service, fields);
  std::optional<GrammarRequest> grammar = read_output_format(service, fields);
  const ParserRequest parsing = read_parsing(service, fields, prompt, grammar);
  if (grammar) grammar->reasoning = opening_reasoning(parsing.formats.reasoning, prompt);
  if (parser_needs_special_tokens(*service.model.tokenizer, parsing.formats)) request.skip_special_tokens = false;
  stop_at_end_of_turn(service, parsing.formats, request);
  if (parsing.formats.reasoning != ReasoningFormat::none) {
    request.answer_finder = std::make_shared<const AnswerFinder>(parsing.formats, prompt);
  }
  set_prompt(service, fields, chat_lengths(fields), {.text = prompt}, request);
  service.engine().validate(request);  // before `n` sizes anything

  auto writer = std::make_unique<ChatWriter>(service, fields, request, parsing);
  GenerationJob job{.options = read_stream_options(fields),
                    .id = "chatcmpl-" + read_request_id(fields, call),
                    .repeats_prompt = writer->repeats_prompt(),
                    .grammar = std::move(grammar)};
  job.object = job.options.stream ? "chat.completion.chunk" : "chat.completion";
  job.requests.push_back(std::move(request));
  job.writer = std::move(writer);
  job.writer_bytes = tool_schema_bytes(parsing.tools);
  return start_generation(service, std::move(job), call);
}

}  // namespace talus
