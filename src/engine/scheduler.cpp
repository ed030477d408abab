#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"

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

// Sets a planned step's masks, and drops the drafts that the request's grammar forbids.
void constrain_step(Sequence& sequence, SequenceStep& step) {
  const Request& request = sequence.owner->request;
  step.masks.clear();
  if (!request.constraint.grammar || step.cached + step.count < std::ssize(sequence.tokens)) return;
  if (!sequence.matcher) {
    sequence.matcher.emplace(request.constraint, request.sampling.ending_tokens, request.sampling.min_tokens);
  }
  sequence.matcher->fill_masks(step.drafts, step.masks);
}

}  // namespace

Scheduler::Scheduler(const WorkerLimits& limits, bool prefix_caching, EngineStats& stats)
    : limits_(limits),
      prefix_caching_(prefix_caching),
      stats_(stats),
      pool_(limits.num_pages),
      batches_(limits.pipeline_stages) {
  if (blocks_for(limits.max_model_len) > limits.num_pages) {
    fail("{} KV blocks of {} tokens cannot hold one sequence of {}; lower --max-model-len", limits.num_pages,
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
    const auto entry = std::ranges::find(running_, &sequence, &Running::sequence);
    release(*entry);
    running_.erase(entry);
  }
  sequence.state = Sequence::State::finished;
  head_lacks_blocks_ = false;
  update_gauges();
}

bool Scheduler::has_ready_sequence() const {
  return std::ranges::count(running_, nullptr, &Running::in_flight) > 0 ||
         (!waiting_.empty() && std::ssize(running_) < limits_.max_num_seqs && !head_lacks_blocks_);
}

int Scheduler::cached_prefix(std::span<const Token> tokens) {
  find_blocks(tokens, static_cast<int>(tokens.size()) - 1);
  return static_cast<int>(hits_.size()) * limits_.block_size;
}

const StepPlan& Scheduler::schedule(DraftLengths lengths) {
  batch_ = &batches_[scheduled_++ % batches_.size()];
  batch_->sequences.clear();
  StepPlan& plan = batch_->plan;
  plan.started.clear();
  plan.draft_length = lengths.propose;
  const auto sequences = static_cast<int>(std::min<size_t>(running_.size() + waiting_.size(), limits_.max_num_seqs));
  const int most_sequences = ceil_div(sequences, limits_.pipeline_stages);
  int budget = limits_.max_num_batched_tokens;
  continue_running(most_sequences, lengths.verify, budget);
  while (budget > 0 && !waiting_.empty() && std::ssize(running_) < limits_.max_num_seqs &&
         std::ssize(batch_->sequences) < most_sequences && admit(*waiting_.front())) {
    const Sequence& sequence = *running_.back().sequence;
    const int count = std::min(positions_to_compute(sequence) - sequence.computed, budget);
    plan_step(running_.back(), count, 0);
    budget -= count;
  }
  plan.steps.resize(batch_->sequences.size());
  plan.released.swap(released_);
  released_.clear();
  update_gauges();
  return plan;
}

const Scheduler::Batch& Scheduler::retire() {
  const Batch& oldest = batches_[retired_++ % batches_.size()];
  for (Running& entry : running_) {
    if (entry.in_flight == &oldest) entry.in_flight = nullptr;
  }
  return oldest;
}

void Scheduler::continue_running(int most_sequences, int verify_length, int& budget) {
  for (size_t i = 0; i < running_.size() && std::ssize(batch_->sequences) < most_sequences; ++i) {
    if (running_[i].in_flight != nullptr) continue;
    Sequence& sequence = *running_[i].sequence;
    const size_t younger = std::min(running_.size() - i, most_sequences - batch_->sequences.size()) - 1;
    const int share = budget - static_cast<int>(younger);  // leaves a token for each younger one
    const int count = std::min(positions_to_compute(sequence) - sequence.computed, share);
    const int drafts = std::min({static_cast<int>(sequence.drafts.size()), verify_length, share - count});
    while (!grow(sequence, sequence.computed + count + drafts + batch_->plan.draft_length)) {
      preempt_youngest();
      if (i == running_.size()) return;
    }
    plan_step(running_[i], count, drafts);
    budget -= count + drafts;
  }
}

bool Scheduler::admit(Sequence& sequence) {
  const OpenRequest& owner = *sequence.owner;
  // Once its sibling has the prompt's logprobs, after this step, it can share the sibling's blocks.
  const bool sibling_is_scoring =
      owner.lacks_prompt_logprobs() && !running_.empty() && running_.back().sequence->owner == &owner;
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
  running_.push_back({&sequence, sequence.tokens.size()});
  batch_->plan.started.push_back(introduce(sequence));
  return true;
}

void Scheduler::find_prefix(const Sequence& sequence) {
  const OpenRequest& owner = *sequence.owner;
  int reusable = positions_to_compute(sequence) - std::max(limits_.block_lookahead, 1);
  if (owner.lacks_prompt_logprobs()) reusable = std::min(reusable, static_cast<int>(owner.prompt_logprobs.size()));
  find_blocks(sequence.tokens, reusable);
}

void Scheduler::find_blocks(std::span<const Token> tokens, int reusable) {
  hits_.clear();
  if (!prefix_caching_) return;
  for (int index = 0; index < reusable / limits_.block_size; ++index) {
    const auto hit = pool_.find(hits_.empty() ? kEmptyPrefix : hits_.back().prefix, block_tokens(tokens, index));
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
  Sequence& sequence = *running_.back().sequence;
  release(running_.back());
  running_.pop_back();
  sequence.state = Sequence::State::waiting;
  sequence.place = waiting_.insert(waiting_.begin(), &sequence);
  head_lacks_blocks_ = true;
  ++stats_.preemptions;
}

void Scheduler::release(const Running& entry) {
  Sequence& sequence = *entry.sequence;
  if (entry.in_flight != nullptr) *std::ranges::find(entry.in_flight->sequences, &sequence) = nullptr;
  cache_blocks(sequence, sequence.computed);
  // Tails first, since a cached block is of no use without those before it.
  for (; !sequence.blocks.empty(); sequence.blocks.pop_back()) pool_.release(sequence.blocks.back());
  sequence.drafts.clear();
  released_.push_back(sequence.id);
}

void Scheduler::plan_step(Running& entry, int count, int drafts) {
  Sequence& sequence = *entry.sequence;
  std::vector<SequenceStep>& steps = batch_->plan.steps;
  if (steps.size() == batch_->sequences.size()) steps.emplace_back();
  SequenceStep& step = steps[batch_->sequences.size()];
  batch_->sequences.push_back(&sequence);
  entry.in_flight = batch_;
  step.id = sequence.id;
  step.cached = sequence.computed;
  step.count = count;
  step.sampled.assign(sequence.tokens.begin() + entry.tokens_sent, sequence.tokens.end());
  entry.tokens_sent = sequence.tokens.size();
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
    sequence.prefix = pool_.cache(sequence.blocks[index], sequence.prefix, block_tokens(sequence.tokens, index));
  }
}

std::span<const Token> Scheduler::block_tokens(std::span<const Token> tokens, int index) const {
  const int first = index * limits_.block_size;
  return tokens.subspan(first, limits_.block_size + limits_.block_lookahead);
}

int Scheduler::blocks_for(int positions) const {
  return ceil_div(std::min(positions, limits_.max_model_len), limits_.block_size);
}

void Scheduler::update_gauges() {
  stats_.running = static_cast<int>(running_.size());
  stats_.waiting = static_cast<int>(waiting_.size());
  stats_.used_pages = pool_.used();
}

}  // namespace talus
