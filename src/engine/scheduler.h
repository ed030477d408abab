#pragma once

#include <list>
#include <span>
#include <vector>

#include "engine/block_pool.h"
#include "engine/draft_policy.h"
#include "engine/sequence.h"
#include "engine/stats.h"
#include "step/worker.h"

namespace talus {

// Decides what each step computes, first come first served, and owns the KV blocks.
//
// A sequence is admitted only with tokens to spare in the step, so every running sequence is in every step, and only
// the youngest can be partway through its prompt. Decodes therefore come first.
//
// With a pipeline, the running sequences are dealt into as many batches as there are stages, which are in flight
// together. Steps take effect in order, so a block can go to its next user while its last is still in flight.
class Scheduler {
 public:
  struct Batch {
    StepPlan plan;
    std::vector<Sequence*> sequences;  // one per StepPlan::steps; null once finished or preempted in flight
  };
  struct Running {
    Sequence* sequence;
    size_t tokens_sent;          // how many of its tokens every stage knows
    Batch* in_flight = nullptr;  // the batch that it is in
  };

  // Keeps the gauges, and the counters of preemptions and the prefix cache, in `stats`.
  Scheduler(const WorkerLimits& limits, bool prefix_caching, EngineStats& stats);

  void add(Sequence& sequence);
  // Takes a waiting or running sequence out for good.
  void finish(Sequence& sequence);

  bool idle() const { return running_.empty() && waiting_.empty() && released_.empty(); }
  // Whether a step could compute something before the next one retires.
  bool has_ready_sequence() const;
  const std::vector<Running>& running() const { return running_; }
  // How many of the leading tokens the prefix cache holds.
  int cached_prefix(std::span<const Token> tokens);

  // Valid until it is retired.
  const StepPlan& schedule(DraftLengths lengths);
  // The oldest batch in flight, valid until the next schedule(). The caller advances each sequence by its result.
  const Batch& retire();

 private:
  void continue_running(int most_sequences, int verify_length, int& budget);
  bool admit(Sequence& sequence);
  void find_prefix(const Sequence& sequence);
  void find_blocks(std::span<const Token> tokens, int reusable);
  bool grow(Sequence& sequence, int positions);
  void preempt_youngest();
  void release(const Running& entry);
  void plan_step(Running& entry, int count, int drafts);
  void cache_blocks(Sequence& sequence, int written);
  std::span<const Token> block_tokens(std::span<const Token> tokens, int index) const;
  int blocks_for(int positions) const;
  void update_gauges();

  WorkerLimits limits_;
  bool prefix_caching_;
  EngineStats& stats_;
  BlockPool pool_;
  std::list<Sequence*> waiting_;
  std::vector<Running> running_;    // oldest first
  bool head_lacks_blocks_ = false;  // spares a prefix lookup in each step until something finishes
  std::vector<SequenceId> released_;
  std::vector<CachedBlock> hits_;
  std::vector<Batch> batches_;  // one for each pipeline stage, used in turn
  Batch* batch_ = nullptr;      // the latest
  size_t scheduled_ = 0;
  size_t retired_ = 0;
};

}  // namespace talus
