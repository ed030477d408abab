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

  const WorkerLimits& limits() const override { return limits_; }

  void submit(const StepPlan& plan) override {
    const size_t replica = submitted_++ % replicas_.size();
    replicas_[replica].submit(plan);
    in_flight_.push_back(replicas_[replica].collect());
    most_in_flight = std::max(most_in_flight.load(), in_flight_.size());
  }

  const StepResult& collect() override {
    result_ = in_flight_.front();
    in_flight_.pop_front();
    return result_;
  }

 private:
  WorkerLimits limits_;
  std::deque<FakeWorker> replicas_;
  size_t submitted_ = 0;
  std::deque<StepResult> in_flight_;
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
                      .num_blocks = 20,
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
    EXPECT_EQ(rig.engine->stats().used_blocks, 0);
    Rig alone;
    for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(rig.replies[i][0].tokens, alone.run(requests[i]).tokens);
    EXPECT_EQ(ranks.most_in_flight, 3 * limits.replicas);
  }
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
