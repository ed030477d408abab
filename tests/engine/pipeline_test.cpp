#include <atomic>

#include "engine/rig.h"

namespace talus::test {
namespace {

// Runs each plan at once on its replica's FakeWorker, and holds the result back as a pipeline would.
class FakeRanks final : public Worker {
 public:
  explicit FakeRanks(const WorkerLimits& limits) : limits_(limits) {
    for (int i = 0; i < limits.replicas; ++i) replicas_.emplace_back(limits);
  }

  std::atomic<size_t> most_in_flight = 0;
  std::atomic<int> tokens_of_released = 0;  // sampled for a sequence that was released before they were collected

  const WorkerLimits& limits() const override { return limits_; }

  void submit(const StepPlan& plan) override {
    const size_t replica = submitted_++ % replicas_.size();
    for (const SequenceId id : plan.released) tokens_of_released += tokens_in_flight(id);
    replicas_[replica].submit(plan);
    in_flight_.push_back({plan.steps, replicas_[replica].collect()});
    most_in_flight = std::max(most_in_flight.load(), in_flight_.size());
  }

  const StepResult& collect() override {
    result_ = in_flight_.front().result;
    in_flight_.pop_front();
    return result_;
  }

 private:
  struct HeldStep {
    std::vector<SequenceStep> steps;
    StepResult result;
  };

  int tokens_in_flight(SequenceId id) const {
    for (const HeldStep& held : in_flight_) {
      const auto step = std::ranges::find(held.steps, id, &SequenceStep::id);
      if (step != held.steps.end())
        return static_cast<int>(held.result.sequences[step - held.steps.begin()].tokens.size());
    }
    return 0;
  }

  WorkerLimits limits_;
  std::deque<FakeWorker> replicas_;
  size_t submitted_ = 0;
  std::deque<HeldStep> in_flight_;
  StepResult result_;
};

FakeRanks& use_fake_ranks(Rig& rig, const WorkerLimits& limits) {
  auto ranks = std::make_unique<FakeRanks>(limits);
  FakeRanks& kept = *ranks;
  rig.engine = std::make_unique<Engine>(std::move(ranks), nullptr, EngineOptions{});
  return kept;
}

TEST(Pipeline, PreemptionsAndAbortsInFlightChangeNoOtherReply) {
  WorkerLimits limits{.vocab_size = 1000,
                      .max_model_len = 64,
                      .max_num_seqs = 8,
                      .max_num_batched_tokens = 19,
                      .block_size = 4,
                      .num_pages = 20,
                      .max_draft_length = 3,
                      .block_lookahead = 1,
                      .pipeline_stages = 3};
  std::vector<Request> requests;
  for (int i = 0; i < 30; ++i) requests.push_back(greedy(counting(1 + i * 7 % 23, 1 + i % 3), 10 + i));
  for (limits.replicas = 1; limits.replicas <= 2; ++limits.replicas) {
    Rig rig;
    const FakeRanks& ranks = use_fake_ranks(rig, limits);
    Request abandoned = greedy(counting(5, 100), 50);
    abandoned.choices = 3;
    rig.engine->submit(abandoned, [&](ChoiceOutput&&) { rig.engine->abort(1); });
    rig.submit_together(requests);
    rig.wait();
    EXPECT_GT(rig.engine->stats().preemptions, 0);
    EXPECT_EQ(rig.engine->stats().used_pages, 0);
    Rig alone;
    for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(rig.replies[i][0].tokens, alone.run(requests[i]).tokens);
    EXPECT_EQ(ranks.most_in_flight, 3 * limits.replicas);
  }
}

// Nothing is aborted, so a sequence that is released with a step in flight was preempted.
TEST(Pipeline, OutputForAPreemptedSequenceIsNeitherLostNorRepeated) {
  std::vector<Request> requests;
  for (int i = 0; i < 24; ++i) {
    Request& request = requests.emplace_back(greedy(counting(1 + i * 5 % 17, 1 + i % 2), 15 + i));
    request.sampling.logprobs = 0;
  }
  Rig alone;
  uint64_t generated = 0;
  for (const Request& request : requests) generated += alone.run(request).tokens.size();

  int tokens_of_preempted = 0;
  for (int variant = 0; variant < 36; ++variant) {
    SCOPED_TRACE(variant);
    Rig rig;
    const FakeRanks& ranks = use_fake_ranks(rig, {.vocab_size = 1000,
                                                  .max_model_len = 64,
                                                  .max_num_seqs = 8,
                                                  .max_num_batched_tokens = 8 + variant,
                                                  .block_size = 4,
                                                  .num_pages = 16 + variant / 6,
                                                  .max_draft_length = 3,
                                                  .block_lookahead = variant % 2,
                                                  .pipeline_stages = 2 + variant % 3});
    rig.submit_together(requests);
    rig.wait();
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(rig.replies[i][0].tokens, alone.replies[i][0].tokens);
      EXPECT_EQ(rig.replies[i][0].logprobs, alone.replies[i][0].logprobs);
    }
    const EngineStats stats = rig.engine->stats();
    EXPECT_EQ(stats.generation_tokens, generated + 1) << "submit_together generates the one more";
    EXPECT_EQ(stats.used_pages + stats.running + stats.waiting, 0);
    EXPECT_GT(stats.accepted_tokens, 0);
    tokens_of_preempted += ranks.tokens_of_released;
  }
  EXPECT_GT(tokens_of_preempted, 100);
}

TEST(Replicas, RequestsGoByLoadAndCachedPrefix) {
  WorkerLimits limits = kRoomyLimits;
  limits.replicas = 2;
  Rig rig;
  use_fake_ranks(rig, limits);
  const Request first = greedy(counting(101, 100), 4);
  const Request second = greedy(counting(101, 300), 4);
  rig.submit_together({first, second});
  rig.wait();
  EXPECT_EQ(rig.engine->stats().steps, 1 + 2 * 4) << "each should have had a replica to itself";
  EXPECT_EQ(rig.run(second).cached_prompt_tokens, 100);
  EXPECT_EQ(rig.run(first).cached_prompt_tokens, 100);
}

}  // namespace
}  // namespace talus::test
