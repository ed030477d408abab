#include "api/generation.h"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/interrupt.h"

namespace talus {
namespace {

void append_logprobs(std::vector<TokenLogprobs>& scores, std::vector<Logprobs>& list) {
  for (TokenLogprobs& score : scores) list.push_back({score.logprob, score.rank, std::move(score.top)});
}

void append_part(ChoiceOutput& part, Output& output) {
  output.tokens.insert(output.tokens.end(), part.tokens.begin(), part.tokens.end());
  output.text += part.text;
  append_logprobs(part.logprobs, output.logprobs);
  append_logprobs(part.prompt_logprobs, output.prompt_logprobs);
  output.cached_prompt_tokens = std::max(output.cached_prompt_tokens, part.cached_prompt_tokens);
}

}  // namespace

// Joins outputs on the engine's thread, so that a reader of whole choices is not woken at every step.
class Generation::State::Inbox {
 public:
  struct Item {
    Output output;
    std::optional<ChoiceSummary> summary;
  };

  explicit Inbox(bool whole) : whole_(whole) {}

  void post(int prompt, ChoiceOutput&& part) {
    const auto open = unfinished_.try_emplace({prompt, part.choice}, Output{prompt, part.choice}).first;
    append_part(part, open->second);
    if (whole_ && !part.finished) return;
    {
      const std::lock_guard lock(mutex_);
      ready_.push_back({std::move(open->second), std::move(part.finished)});
    }
    unfinished_.erase(open);
    posted_.notify_one();
  }

  Item take() {
    for (;;) {
      InterruptCheck::poll();
      std::unique_lock lock(mutex_);
      if (!posted_.wait_for(lock, kInterruptInterval, [&] { return !ready_.empty(); })) continue;
      Item item = std::move(ready_.front());
      ready_.pop_front();
      return item;
    }
  }

 private:
  const bool whole_;
  std::map<std::pair<int, int>, Output> unfinished_;  // by prompt and choice; only the engine's thread uses it
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Item> ready_;
};

Generation::State::State(std::shared_ptr<Engine> engine, std::vector<Request> requests, bool whole)
    : engine_(std::move(engine)), inbox_(std::make_shared<Inbox>(whole)) {
  for (Request& request : requests) {
    open_choices_ += request.choices;
    OutputSink sink = [inbox = inbox_, prompt = static_cast<int>(submitted_.size())](ChoiceOutput&& part) {
      inbox->post(prompt, std::move(part));
    };
    submitted_.push_back(engine_->submit(std::move(request), std::move(sink)));
  }
}

Generation::State::~State() {
  if (open_choices_ == 0) return;
  for (const RequestId id : submitted_) engine_->abort(id);
}

std::optional<Output> Generation::State::next() {
  if (open_choices_ == 0) return std::nullopt;
  auto [output, summary] = inbox_->take();
  if (!summary) return std::move(output);
  --open_choices_;
  const bool failed = summary->reason == FinishReason::error;
  if (failed && summary->error_field.empty()) throw std::runtime_error(summary->error);
  output.finish_reason = failed ? "error" : summary->reason == FinishReason::length ? "length" : "stop";
  output.error = std::move(summary->error);
  output.stop_reason = std::move(summary->stopped_by);
  return std::move(output);
}

Generation::Generation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<Output> Generation::next() { return state_ ? state_->next() : std::nullopt; }

}  // namespace talus
