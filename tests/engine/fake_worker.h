#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "step/worker.h"

namespace talus::test {

// A worker whose cache slots hold hashes of their prefixes, and whose tokens depend on every slot that it reads through
// the block table. It throws if a plan breaks a promise of step.h.
class FakeWorker : public Worker {
 public:
  explicit FakeWorker(const WorkerLimits& limits) : limits_(limits) {}

  std::function<void(const StepPlan&)> on_plan;  // runs first in each step, on the engine's thread
  std::vector<Token> script;                     // if set, every sequence generates these tokens, over and over
  int wrong_drafts_in_four = 1;

  const WorkerLimits& limits() const override { return limits_; }
  const StepResult& collect() override { return result_; }
  std::vector<OpTiming> take_profile() override { return std::exchange(profile_, {}); }

  void submit(const StepPlan& plan) override {
    if (on_plan) on_plan(plan);
    for (const SequenceId id : plan.released) require(sequences_.erase(id) == 1, "released an unknown sequence");
    for (const SequenceStart& start : plan.started) {
      require(sequences_.emplace(start.id, Resident{start}).second, "started a sequence twice");
    }
    require(sequences_.size() <= limits_.max_num_seqs, "too many sequences");
    require(plan.draft_length <= limits_.max_draft_length, "too long a draft length");

    int tokens = 0;
    written_.clear();
    for (const SequenceStep& step : plan.steps) {
      tokens += step.count + static_cast<int>(step.drafts.size());
      write(sequences_.at(step.id), step, plan.draft_length);
    }
    require(tokens <= limits_.max_num_batched_tokens, "too many tokens");
    result_ = {.target_seconds = 1 + 0.05 * tokens, .draft_seconds = 0.02 * plan.draft_length};
    for (const SequenceStep& step : plan.steps) {
      result_.sequences.push_back(read(sequences_.at(step.id), step, plan.draft_length));
    }
    if (tokens > 0) profile_.push_back({"matmul", 2500, 1500, 8.0 * tokens, 64});
  }

 private:
  struct Resident {
    SequenceStart start;
    std::vector<BlockId> table;
  };
  struct Slot {
    uint64_t prefix = 0;
    Token successor = -1;  // what an MTP drafter's entry would depend on
  };

  static void require(bool holds, const char* promise) {
    if (!holds) throw Error(promise);
  }
  static uint64_t fold(uint64_t state, uint64_t value) { return mix_bits(state + value + 1); }
  static TokenLogprobs logprobs_of(uint64_t state, Token token) {
    return {.logprob = -static_cast<float>(fold(state, token) % 100000), .rank = token};
  }

  Slot& slot(const Resident& sequence, int position) {
    const int index = position / limits_.block_size;
    require(index < sequence.table.size(), "the block table is too short");
    return slots_[int64_t{sequence.table[index]} * limits_.block_size + position % limits_.block_size];
  }

  void write(Resident& sequence, const SequenceStep& step, int draft_length) {
    for (const BlockId block : step.new_blocks) {
      require(block >= 0 && block < limits_.num_pages, "a block id is out of range");
      sequence.table.push_back(block);
    }
    require(sequence.table.size() <= ceil_div(limits_.max_model_len, limits_.block_size), "the table is too long");
    std::vector<Token> tokens = sequence.start.tokens;
    const int known_end = step.cached + step.count;
    require(step.count > 0 && known_end <= tokens.size(), "a step passes the known tokens");
    require(step.drafts.empty() || known_end == tokens.size(), "drafts in a step that does not sample");
    require(step.drafts.size() <= limits_.max_draft_length, "too many drafts");
    tokens.insert(tokens.end(), step.drafts.begin(), step.drafts.end());
    const int end = known_end + static_cast<int>(step.drafts.size());
    require(end <= limits_.max_model_len, "a step passes max_model_len");

    uint64_t prefix = 0;
    for (int position = 0; position < std::min(end + draft_length, limits_.max_model_len); ++position) {
      prefix = position < end ? fold(prefix, tokens[position]) : 0;
      if (position < step.cached) continue;
      Slot& target = slot(sequence, position);
      require(written_.insert(&target).second, "two sequences write one slot");
      target = {prefix, position + 1 < tokens.size() ? tokens[position + 1] : -1};
    }
  }

  Token sample(const Resident& sequence, uint64_t state, int position) const {
    const SamplingSettings& sampling = sequence.start.sampling;
    const int generated = position - sequence.start.prompt_length;
    if (!script.empty()) return script[generated % script.size()];
    if (sampling.temperature > 0) state = fold(fold(state, sampling.seed), sampling.choice);
    auto token = static_cast<Token>(state % limits_.vocab_size);
    while (generated < sampling.min_tokens && std::ranges::count(sampling.ending_tokens, token) > 0) {
      token = (token + 1) % limits_.vocab_size;
    }
    return token;
  }

  SequenceResult read(Resident& sequence, const SequenceStep& step, int draft_length) {
    std::vector<Token>& tokens = sequence.start.tokens;
    const SamplingSettings& sampling = sequence.start.sampling;
    SequenceResult result;
    uint64_t state = 0;
    int position = 0;
    for (; position < step.cached + step.count; ++position) {
      const Slot& entry = slot(sequence, position);
      state = fold(state, entry.prefix);
      if (position < step.cached) {
        require(limits_.block_lookahead == 0 || entry.successor == tokens[position + 1], "a stale drafter entry");
      } else if (sampling.prompt_logprobs && position + 1 < sequence.start.prompt_length) {
        result.prompt_logprobs.push_back(logprobs_of(state, tokens[position + 1]));
      }
    }
    if (position < tokens.size()) return result;

    for (size_t i = 0;; ++i, ++position) {
      const Token token = sample(sequence, state, position);
      tokens.push_back(token);
      result.tokens.push_back(token);
      if (sampling.logprobs) result.logprobs.push_back(logprobs_of(state, token));
      slot(sequence, position - 1).successor = token;
      if (i == step.drafts.size() || step.drafts[i] != token) break;
      state = fold(state, slot(sequence, position).prefix);
    }

    uint64_t prefix = fold(slot(sequence, position - 1).prefix, tokens.back());
    const uint64_t length = script.empty() ? std::min<uint64_t>(draft_length, state % 6) : draft_length;
    while (result.drafts.size() < length) {
      state = fold(state, prefix);
      const bool wrong = mix_bits(state) % 4 < wrong_drafts_in_four;
      result.drafts.push_back((sample(sequence, state, ++position) + (wrong ? 1 : 0)) % limits_.vocab_size);
      prefix = fold(prefix, result.drafts.back());
    }
    return result;
  }

  WorkerLimits limits_;
  std::map<SequenceId, Resident> sequences_;
  std::map<int64_t, Slot> slots_;
  std::set<const Slot*> written_;
  StepResult result_;
  std::vector<OpTiming> profile_;
};

}  // namespace talus::test
