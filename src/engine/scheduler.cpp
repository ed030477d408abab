#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "engine/output.h"

namespace talus {
namespace {

// Scoring needs nothing of the prompt's last position, and leaving it out keeps the worker from sampling.
int positions_to_compute(const Sequence& sequence) {
  const int known = static_cast<int>(sequence.tokens.size());
  return sequence.owner->request.max_tokens == 0 ? std::max(known - 1, 1) : known;
}

SequenceStart introduce(const Sequence& sequence) {
  const OpenRequest& owner = *sequence.owner;
  SequenceStart start{sequence.id, sequence.tokens, owner.prompt_length(), owner.request.sampling};
  start.sampling.choice = sequence.choice;
  if (!owner.lacks_prompt_logprobs()) start.sampling.prompt_logprobs.reset();
  return start;
}

}  // namespace

Scheduler::Scheduler(const WorkerLimits& limits, bool prefix_caching, EngineStats& stats)
    : limits_(limits), prefix_caching_(prefix_caching), stats_(stats), pool_(limits.num_blocks) {
  if (blocks_for(limits.max_model_len) > limits.num_blocks) {
    fail("{} KV blocks of {} tokens cannot hold one sequence of {}; lower --max-model-len", limits.num_blocks,
         limits.block_size, limits.max_model_len);
  }
}

void Scheduler::add(Sequence& sequence) {
  sequence.place = waiting_.insert(waiting_.end(), &sequence);
  update_gauges();
}

void Scheduler::finish(Sequence& sequence) {
  if (sequence.state == Sequence::State::waiting) {
    waiting_.erase(sequence.place);
  } else {
    running_.erase(std::ranges::find(running_, &sequence));
    release(sequence);
  }
  sequence.state = Sequence::State::finished;
  head_lacks_blocks_ = false;
  update_gauges();
}

const StepPlan& Scheduler::schedule(DraftLengths lengths) {
  plan_.started.clear();
  plan_.draft_length = lengths.propose;
  int budget = limits_.max_num_batched_tokens;
  continue_running(lengths.verify, budget);
  while (budget > 0 && !waiting_.empty() && std::ssize(running_) < limits_.max_num_seqs && admit(*waiting_.front())) {
    const Sequence& sequence = *running_.back();
    const int count = std::min(positions_to_compute(sequence) - sequence.computed, budget);
    plan_step(running_.size() - 1, count, 0);
    budget -= count;
  }
  plan_.steps.resize(running_.size());
  plan_.released.swap(released_);
  released_.clear();
  update_gauges();
  return plan_;
}

void Scheduler::continue_running(int verify_length, int& budget) {
  for (size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    const int share = budget - static_cast<int>(running_.size() - 1 - i);  // leaves a token for each younger one
    const int count = std::min(positions_to_compute(sequence) - sequence.computed, share);
    const int drafts = std::min({static_cast<int>(sequence.drafts.size()), verify_length, share - count});
    while (!grow(sequence, sequence.computed + count + drafts + plan_.draft_length)) {
      preempt_youngest();
      if (i == running_.size()) return;
    }
    plan_step(i, count, drafts);
    budget -= count + drafts;
  }
}

bool Scheduler::admit(Sequence& sequence) {
  const OpenRequest& owner = *sequence.owner;
  // Once its sibling has the prompt's logprobs, after this step, it can share the sibling's blocks.
  const bool sibling_is_scoring =
      owner.lacks_prompt_logprobs() && !running_.empty() && running_.back()->owner == &owner;
  if (head_lacks_blocks_ || sibling_is_scoring) return false;

  if (sequence.tokens.empty()) sequence.tokens = owner.request.prompt;
  find_prefix(sequence);
  const int positions = positions_to_compute(sequence) + limits_.max_draft_length;
  const auto shared = std::ranges::count_if(hits_, [&](const CachedBlock& hit) { return pool_.in_use(hit.block); });
  head_lacks_blocks_ = blocks_for(positions) - shared > pool_.available();
  if (head_lacks_blocks_) return false;

  for (const CachedBlock& hit : hits_) {
    pool_.retain(hit.block);
    sequence.blocks.push_back(hit.block);
  }
  grow(sequence, positions);
  sequence.blocks_sent = 0;
  sequence.blocks_cached = static_cast<int>(hits_.size());
  sequence.prefix = hits_.empty() ? kEmptyPrefix : hits_.back().prefix;
  sequence.computed = sequence.blocks_cached * limits_.block_size;
  if (!sequence.first_scheduled) {
    sequence.first_scheduled = EngineClock::now();
    sequence.cached_prompt_tokens = sequence.computed;
    if (prefix_caching_) stats_.prefix_cache_queries += owner.prompt_length();
    stats_.prefix_cache_hits += sequence.computed;
  }
  sequence.state = Sequence::State::running;
  waiting_.erase(sequence.place);
  running_.push_back(&sequence);
  plan_.started.push_back(introduce(sequence));
  return true;
}

void Scheduler::find_prefix(const Sequence& sequence) {
  hits_.clear();
  if (!prefix_caching_) return;
  const OpenRequest& owner = *sequence.owner;
  int reusable = positions_to_compute(sequence) - std::max(limits_.block_lookahead, 1);
  if (owner.lacks_prompt_logprobs()) reusable = std::min(reusable, static_cast<int>(owner.prompt_logprobs.size()));
  for (int index = 0; index < reusable / limits_.block_size; ++index) {
    const auto hit = pool_.find(hits_.empty() ? kEmptyPrefix : hits_.back().prefix, block_tokens(sequence, index));
    if (!hit) return;
    hits_.push_back(*hit);
  }
}

bool Scheduler::grow(Sequence& sequence, int positions) {
  const int missing = blocks_for(positions) - static_cast<int>(sequence.blocks.size());
  if (missing > pool_.available()) return false;
  for (int i = 0; i < missing; ++i) sequence.blocks.push_back(pool_.allocate());
  return true;
}

void Scheduler::preempt_youngest() {
  Sequence& sequence = *running_.back();
  running_.pop_back();
  release(sequence);
  sequence.state = Sequence::State::waiting;
  sequence.place = waiting_.insert(waiting_.begin(), &sequence);
  head_lacks_blocks_ = true;
  ++stats_.preemptions;
}

void Scheduler::release(Sequence& sequence) {
  cache_blocks(sequence, sequence.computed);
  // Tails first, since a cached block is of no use without those before it.
  for (; !sequence.blocks.empty(); sequence.blocks.pop_back()) pool_.release(sequence.blocks.back());
  sequence.drafts.clear();
  released_.push_back(sequence.id);
}

void Scheduler::plan_step(size_t index, int count, int drafts) {
  Sequence& sequence = *running_[index];
  if (index == plan_.steps.size()) plan_.steps.emplace_back();
  SequenceStep& step = plan_.steps[index];
  step.id = sequence.id;
  step.cached = sequence.computed;
  step.count = count;
  step.drafts.assign(sequence.drafts.begin(), sequence.drafts.begin() + drafts);
  constrain_step(sequence, step);
  step.new_blocks.assign(sequence.blocks.begin() + sequence.blocks_sent, sequence.blocks.end());
  sequence.blocks_sent = static_cast<int>(sequence.blocks.size());
  // Safe before they are written: this step writes them before any sequence reads them, and nothing planned is undone.
  cache_blocks(sequence, sequence.computed + count);
}

void Scheduler::cache_blocks(Sequence& sequence, int written) {
  if (!prefix_caching_) return;
  const int settled = std::min(written, static_cast<int>(sequence.tokens.size()) - limits_.block_lookahead);
  for (int& index = sequence.blocks_cached; index < settled / limits_.block_size; ++index) {
    sequence.prefix = pool_.cache(sequence.blocks[index], sequence.prefix, block_tokens(sequence, index));
  }
}

std::span<const Token> Scheduler::block_tokens(const Sequence& sequence, int index) const {
  const int first = index * limits_.block_size;
  return std::span(sequence.tokens).subspan(first, limits_.block_size + limits_.block_lookahead);
}

int Scheduler::blocks_for(int positions) const {
  return ceil_div(std::min(positions, limits_.max_model_len), limits_.block_size);
}

void Scheduler::update_gauges() {
  stats_.running = static_cast<int>(running_.size());
  stats_.waiting = static_cast<int>(waiting_.size());
  stats_.used_blocks = pool_.used();
}

}  // namespace talus
