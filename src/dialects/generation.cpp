#include "dialects/generation.h"

#include <ctime>

#include "base/numeric.h"
#include "dialects/footprint.h"
#include "dialects/limits.h"
#include "dialects/mailbox.h"
#include "dialects/queue_places.h"

namespace talus {
namespace {

constexpr size_t kQuickBacklog = 256;  // about 100 microseconds of formatting

size_t job_bytes(const GenerationJob& job) {
  size_t bytes = job.writer_bytes + (job.grammar ? job.grammar->spec.text.size() : 0);
  if (job.grammar && job.grammar->calls) bytes += job.grammar->calls->text.size();
  for (const Request& request : job.requests) {
    bytes += request_bytes(request) + (job.repeats_prompt ? request.prompt.size() * sizeof(Token) : 0);
  }
  return bytes;
}

struct Usage {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t completion = 0;
  int64_t reasoning = 0;  // a part of the completion
};

void add_usage(LazyJson& json, const Usage& usage) {
  json.add(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
           R"("prompt_tokens_details":{{"cached_tokens":{}}},"completion_tokens_details":{{"reasoning_tokens":{}}}}})",
           usage.prompt, usage.completion, usage.prompt + usage.completion, usage.cached, usage.reasoning);
}

std::string stop_reason_json(const ChoiceSummary& summary) {
  if (const auto* text = std::get_if<std::string>(&summary.stopped_by)) return json_string(*text);
  if (const auto* token = std::get_if<Token>(&summary.stopped_by)) return std::to_string(*token);
  return "null";
}

class GenerationReply : public Reply {
 public:
  GenerationReply(Service& service, GenerationJob& job, const ApiCall& call)
      : engine_(service.engine()),
        job_memory_(call.memory, job_bytes(job)),
        grammar_memory_(call.memory),
        options_(job.options),
        choices_per_prompt_(job.requests.front().choices),
        repeats_prompt_(job.repeats_prompt),
        writer_(std::move(job.writer)),
        opening_(fmt::format(R"({}{{"id":{},"object":"{}","created":{},"model":{},"choices":[)",
                             options_.stream ? "data: " : "", json_string(job.id), job.object, std::time(nullptr),
                             json_string(service.model_name()))),
        choices_(job.requests.size() * choices_per_prompt_),
        places_(std::make_shared<QueuePlaces>(service, static_cast<int>(choices_.size()))),
        mailbox_(std::make_shared<Mailbox>(job.requests, options_.stream, call.arrival, service.metrics, call.wake,
                                           options_.interval, call.memory)) {
    for (size_t i = 0; i < choices_.size(); ++i) {
      choices_[i].usage.prompt = std::ssize(job.requests[i / choices_per_prompt_].prompt);
    }
    unsubmitted_ = std::move(job.requests);
    if (!job.grammar) return;
    constraint_ = {.reasoning = job.grammar->reasoning, .field = job.grammar->field};
    ticket_.emplace(service.grammars, job.grammar->spec, call.wake);
    if (job.grammar->calls) calls_ticket_.emplace(service.grammars, *job.grammar->calls, call.wake);
  }

  ~GenerationReply() override {
    mailbox_->close();
    places_->abandon();
  }

  Lane lane() const override {
    if (filled_last_piece_) return Lane::long_reply;
    const bool prompt_is_due = repeats_prompt_ && started_ < choices_.size();
    return !unsubmitted_.empty() || prompt_is_due || mailbox_->backlog() > kQuickBacklog ? Lane::request : Lane::loop;
  }

  ReplyProgress advance(ReplyPiece& piece) override {
    if (!unsubmitted_.empty() && !submit()) return ReplyProgress::waiting;
    if (options_.stream) piece.content_type = "text/event-stream; charset=utf-8";
    const size_t full = piece.body.size() + kPieceBytes;
    while (true) {
      json_.read(piece.body, full);
      if (ended_ && json_.empty()) return ReplyProgress::done;
      filled_last_piece_ = piece.body.size() >= full;
      if (filled_last_piece_) return ReplyProgress::more;
      output_ = mailbox_->take();
      if (!output_) return ReplyProgress::waiting;
      if (!options_.stream) piece.content_type = kJsonType;
      if (is_failure(*output_)) {
        write_failure(piece);
      } else {
        write_output();
      }
    }
  }

 private:
  struct Choice {
    Usage usage;
    bool started = false;
  };

  // Returns false while a grammar is being compiled.
  bool submit() {
    if (ticket_) constraint_.grammar = compiled_grammar(*ticket_, constraint_.field);
    if (calls_ticket_) constraint_.calls = compiled_grammar(*calls_ticket_, "tools");
    if ((ticket_ && !constraint_.grammar) || (calls_ticket_ && !constraint_.calls)) return false;
    if (ticket_) grammar_memory_.resize(ticket_->added_bytes() + (calls_ticket_ ? calls_ticket_->added_bytes() : 0));
    int prompt = 0;
    for (Request& request : std::exchange(unsubmitted_, {})) {
      request.constraint = constraint_;
      OutputSink sink = [places = places_, mailbox = mailbox_, index = prompt++](ChoiceOutput&& output) {
        if (output.finished) places->free_one();  // first, so that a client that has its reply finds the place free
        if (!mailbox->post(index, std::move(output))) places->abandon();
      };
      places_->add_request(engine_.submit(std::move(request), std::move(sink)));
    }
    // A reply that waits for its reader must not keep the grammar alive.
    ticket_.reset();
    calls_ticket_.reset();
    constraint_ = {};
    return true;
  }

  void write_output() {
    const ChoiceOutput& output = *output_;
    Choice& choice = choices_[output.choice];
    const bool first = !std::exchange(choice.started, true);
    if (first) {
      ++started_;
      choice.usage.cached = output.cached_prompt_tokens;
    }
    choice.usage.completion += std::ssize(output.tokens);
    choice.usage.reasoning += output.reasoning_tokens;

    const std::string_view before = options_.stream || output.choice == 0 ? std::string_view(opening_) : ",";
    json_.add(R"({}{{"index":{})", before, output.choice);
    writer_->write_choice(json_, output, first);
    if (output.finished) json_.add(R"(,"stop_reason":{})", stop_reason_json(*output.finished));
    json_.add("}}");
    if (options_.stream) {
      json_.add("]");
      writer_->write_extras(json_);
      if (options_.continuous_usage) add_usage(json_, choice.usage);
      json_.add("}}\n\n");
    }
    if (output.finished && ++finished_ == choices_.size()) write_ending();
  }

  void write_ending() {
    ended_ = true;
    if (!options_.stream) {
      json_.add("]");
      writer_->write_extras(json_);
      add_usage(json_, total_usage());
      return json_.add("}}");
    }
    if (options_.final_usage) {
      json_.add("{}]", opening_);
      add_usage(json_, total_usage());
      json_.add("}}\n\n");
    }
    json_.add("data: [DONE]\n\n");
  }

  void write_failure(ReplyPiece& piece) {
    ended_ = true;
    const std::string& cause = output_->finished->error;
    const std::string& field = output_->finished->error_field;
    const int status = mailbox_->refusal_status().value_or(field.empty() ? 500 : 400);
    const std::string error = error_json(status, cause.empty() ? "The engine ended the request early." : cause, field);
    if (options_.stream) return json_.add("data: {}\n\ndata: [DONE]\n\n", error);
    piece.status = status;
    json_.add("{}", error);
  }

  // A prompt counts once, however many choices it has.
  Usage total_usage() const {
    Usage total;
    for (size_t i = 0; i < choices_.size(); ++i) {
      total.completion += choices_[i].usage.completion;
      total.reasoning += choices_[i].usage.reasoning;
      if (i % choices_per_prompt_ != 0) continue;
      total.prompt += choices_[i].usage.prompt;
      total.cached += choices_[i].usage.cached;
    }
    return total;
  }

  Engine& engine_;
  const MemoryLease job_memory_;
  MemoryLease grammar_memory_;
  const StreamOptions options_;
  const int choices_per_prompt_;
  const bool repeats_prompt_;
  const std::unique_ptr<ChoiceWriter> writer_;
  const std::string opening_;  // a reply or an event, up to its first choice
  std::vector<Choice> choices_;
  // The engine's sinks share these two.
  const std::shared_ptr<QueuePlaces> places_;
  const std::shared_ptr<Mailbox> mailbox_;
  Constraint constraint_;
  std::optional<GrammarCompiler::Ticket> ticket_;
  std::optional<GrammarCompiler::Ticket> calls_ticket_;
  std::vector<Request> unsubmitted_;

  std::optional<ChoiceOutput> output_;  // json_ refers to it
  LazyJson json_;
  size_t started_ = 0;
  size_t finished_ = 0;
  bool filled_last_piece_ = false;
  bool ended_ = false;
};

// The most that a request's logprobs can take up while they wait to be written.
size_t logprob_bytes(const Request& request) {
  const auto bytes = [](std::optional<int> alternatives, size_t tokens) {
    return alternatives ? tokens * (sizeof(TokenLogprobs) + *alternatives * sizeof(std::pair<Token, float>)) : 0;
  };
  return request.choices * (bytes(request.sampling.logprobs, request.max_tokens.value_or(0)) +
                            bytes(request.sampling.prompt_logprobs, request.prompt.size()));
}

void check_job(const Engine& engine, const GenerationJob& job) {
  size_t choices = 0;
  size_t bytes = 0;
  for (const Request& request : job.requests) {
    engine.validate(request);
    choices += request.choices;
    bytes += logprob_bytes(request);
  }
  if (choices > kMaxChoicesInReply) {
    reject("n", "The prompts times 'n' make {} choices; the limit is {}.", choices, kMaxChoicesInReply);
  }
  if (bytes > kMaxLogprobBytes) {
    reject("logprobs", "The request asks for too many logprobs. Lower 'max_tokens' or 'n', or send fewer prompts.");
  }
  if (const auto fault = engine.fault()) throw StatusError(503, "", *fault);
}

}  // namespace

std::unique_ptr<Reply> start_generation(Service& service, GenerationJob job, const ApiCall& call) {
  check_job(service.engine(), job);
  for (size_t i = 0; call.default_seed && i < job.requests.size(); ++i) {
    if (!job.requests[i].seed) job.requests[i].seed = mix_bits(*call.default_seed + i);
  }
  return std::make_unique<GenerationReply>(service, job, call);
}

std::string_view finish_reason_json(const ChoiceOutput& output) {
  if (!output.finished) return "null";
  return output.finished->reason == FinishReason::length ? R"("length")" : R"("stop")";
}

}  // namespace talus
