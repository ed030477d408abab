#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <numeric>

#include "engine/engine.h"
#include "engine/fake_worker.h"
#include "support/files.h"

namespace talus::test {

inline const WorkerLimits kRoomyLimits{.vocab_size = 1000,
                                       .max_model_len = 256,
                                       .max_num_seqs = 16,
                                       .max_num_batched_tokens = 256,
                                       .block_size = 4,
                                       .num_pages = 50'000'000};

constexpr CacheSpec kPaged;
constexpr CacheSpec kWindow{.kind = CacheSpec::Kind::window, .window = 16};
constexpr CacheSpec kState{.kind = CacheSpec::Kind::state, .pages_per_block = 3};
inline const std::vector<std::vector<CacheSpec>> kMixes = {
    {kPaged}, {kWindow}, {kState}, {kPaged, kWindow}, {kPaged, kState}, {kWindow, kPaged, kState}};

// Gives the pool what one sequence needs, as a worker would at the least, and `extra_pages`.
inline void use_groups(WorkerLimits& limits, const std::vector<CacheSpec>& groups, int extra_pages) {
  const int step_positions = limits.max_num_batched_tokens + limits.max_draft_length;
  limits.cache_groups = groups;
  limits.num_pages =
      static_cast<int>(most_pages(groups, limits.max_model_len, limits.block_size, step_positions)) + extra_pages;
}

// Everything that one choice was sent.
struct Reply {
  std::vector<Token> tokens;
  std::string text;
  std::vector<std::string> pieces;
  std::vector<float> logprobs;
  std::vector<float> prompt_logprobs;
  int cached_prompt_tokens = 0;
  std::optional<ChoiceSummary> summary;

  void add(const ChoiceOutput& output) {
    EXPECT_FALSE(summary) << "an output came after the last";
    EXPECT_TRUE(pieces.empty() || output.prompt_logprobs.empty());
    tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
    text += output.text;
    pieces.push_back(output.text);
    for (const auto& entry : output.logprobs) logprobs.push_back(entry.logprob);
    for (const auto& entry : output.prompt_logprobs) prompt_logprobs.push_back(entry.logprob);
    cached_prompt_tokens = output.cached_prompt_tokens;
    summary = output.finished;
  }
};

// An engine over a FakeWorker, with the replies that it has given.
class Rig {
  std::mutex mutex_;
  std::condition_variable changed_;
  int open_ = 0;

 public:
  explicit Rig(const WorkerLimits& limits = kRoomyLimits, EngineOptions options = {},
               std::shared_ptr<const Tokenizer> tokenizer = nullptr) {
    auto fake = std::make_unique<FakeWorker>(limits);
    worker = fake.get();
    engine = std::make_unique<Engine>(std::move(fake), std::move(tokenizer), std::move(options));
  }

  RequestId submit(const Request& request) {
    const std::lock_guard lock(mutex_);
    open_ += request.choices;
    return engine->submit(request, [this, &choices = replies.emplace_back(request.choices)](ChoiceOutput&& output) {
      const std::lock_guard sink_lock(mutex_);
      choices[output.choice].add(output);
      if (output.finished && --open_ == 0) changed_.notify_all();
    });
  }

  // Queues `requests` for one and the same step, which follows that of a one-token request.
  void submit_together(const std::vector<Request>& requests) {
    const std::lock_guard lock(mutex_);
    ++open_;
    engine->submit({.prompt = {0}, .max_tokens = 1}, [this, requests](ChoiceOutput&&) {
      for (const Request& request : requests) submit(request);
      const std::lock_guard sink_lock(mutex_);
      --open_;
    });
  }

  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return open_ == 0; });
  }

  // The first choice's reply.
  const Reply& run(const Request& request) {
    submit(request);
    wait();
    return replies.back()[0];
  }

  std::deque<std::vector<Reply>> replies;  // by order of submission, then by choice
  FakeWorker* worker;
  std::unique_ptr<Engine> engine;
};

inline std::vector<Token> counting(int length, Token first = 1) {
  std::vector<Token> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

inline Request greedy(std::vector<Token> prompt, int max_tokens) {
  return {.prompt = std::move(prompt), .sampling = {.temperature = 0}, .max_tokens = max_tokens};
}

}  // namespace talus::test
