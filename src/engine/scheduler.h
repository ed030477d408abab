#pragma once

#include <list>
#include <span>
#include <vector>

#include "engine/block_pool.h"
#include "engine/draft_policy.h"
#include "engine/sequence.h"
#include "engine/stats.h"
#include "worker/worker.h"

namespace talus {

// Decides what each step computes, first come first served, and owns the KV blocks.
//
// A sequence is admitted only with tokens to spare in the step, so every running sequence is in every step, and only
// the youngest can be partway through its prompt. Decodes therefore come first.
class Scheduler {
 public:
  // Keeps the gauges, and the counters of preemptions and the prefix cache, in `stats`.
  Scheduler(const WorkerLimits& limits, bool prefix_caching, EngineStats& stats);

  void add(Sequence& sequence);
  // Takes a waiting or running sequence out for good. Not between schedule() and the end of that step.
  void finish(Sequence& sequence);

  bool idle() const { return running_.empty() && waiting_.empty() && released_.empty(); }
  // After schedule(), one per StepPlan::steps.
  const std::vector<Sequence*>& running() const { return running_; }

  // Valid until the next call. The caller advances each sequence by the step's result.
  const StepPlan& schedule(DraftLengths lengths);

 private:
  void continue_running(int verify_length, int& budget);
  bool admit(Sequence& sequence);
  void find_prefix(const Sequence& sequence);
  bool grow(Sequence& sequence, int positions);
  void preempt_youngest();
  void release(Sequence& sequence);
  void plan_step(size_t index, int count, int drafts);
  void cache_blocks(Sequence& sequence, int written);
  std::span<const Token> block_tokens(const Sequence& sequence, int index) const;
  int blocks_for(int positions) const;
  void update_gauges();

  WorkerLimits limits_;
  bool prefix_caching_;
  EngineStats& stats_;
  BlockPool pool_;
  std::list<Sequence*> waiting_;
  std::vector<Sequence*> running_;  // oldest first
  bool head_lacks_blocks_ = false;  // spares a prefix lookup in each step until something finishes
  std::vector<SequenceId> released_;
  std::vector<CachedBlock> hits_;
  StepPlan plan_;
};

}  // namespace talus
