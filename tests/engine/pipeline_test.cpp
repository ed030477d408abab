#include "engine/fake_ranks.h"

namespace talus::test {
namespace {

TEST(Pipeline, PreemptionsAndAbortsInFlightChangeNoOtherReply) {
  WorkerLimits limits{.vocab_size = 1000,
                      .max_model_len = 64,
                      .max_num_seqs = 8,
                      .max_num_batched_tokens = 19,
                      .block_size = 4,
                      .max_draft_length = 3,
                      .block_lookahead = 1,
                      .pipeline_stages = 3};
  std::vector<Request> requests;
  for (int i = 0; i < 30; ++i) requests.push_back(greedy(counting(1 + i * 7 % 23, 1 + i % 3), 10 + i));
  Rig alone;
  for (const Request& request : requests) alone.run(request);
  uint64_t preemptions = 0;
  for (int variant = 0; variant < 2 * kMixes.size(); ++variant) {
    SCOPED_TRACE(variant);
    limits.replicas = 1 + variant % 2;
    use_groups(limits, kMixes[variant / 2], 8);
    Rig rig;
    const FakeRanks& ranks = use_fake_ranks(rig, limits);
    Request abandoned = greedy(counting(5, 100), 50);
    abandoned.choices = 3;
    rig.engine->submit(abandoned, [&](ChoiceOutput&&) { rig.engine->abort(1); });
    rig.submit_together(requests);
    rig.wait();
    preemptions += rig.engine->stats().preemptions;
    EXPECT_EQ(rig.engine->stats().used_pages, 0);
    for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(rig.replies[i][0].tokens, alone.replies[i][0].tokens);
    EXPECT_EQ(ranks.most_in_flight, 3 * limits.replicas);
  }
  EXPECT_GT(preemptions, 50);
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
  for (int variant = 0; variant < 54; ++variant) {
    SCOPED_TRACE(variant);
    WorkerLimits limits{.vocab_size = 1000,
                        .max_model_len = 64,
                        .max_num_seqs = 8,
                        .max_num_batched_tokens = 8 + variant,
                        .block_size = 4,
                        .num_pages = 16 + variant / 6,
                        .max_draft_length = 3,
                        .block_lookahead = variant % 2,
                        .pipeline_stages = 2 + variant % 3};
    if (variant >= 36) use_groups(limits, kMixes[variant / 3 % kMixes.size()], variant % 5);
    Rig rig;
    const FakeRanks& ranks = use_fake_ranks(rig, limits);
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

TEST(Pipeline, ChoicesWaitForTheStateOfAPromptThatIsInFlight) {
  WorkerLimits limits = kRoomyLimits;
  limits.max_num_batched_tokens = 16;
  limits.pipeline_stages = 3;
  limits.cache_groups = {kPaged, kState};
  Rig rig;
  int computed = 0;
  use_fake_ranks(rig, limits).on_plan = [&](const StepPlan& plan) {
    for (const SequenceStep& step : plan.steps) computed += step.count;
  };
  rig.run({.prompt = counting(101), .choices = 4, .max_tokens = 1});
  rig.engine.reset();
  EXPECT_EQ(computed, 101 + 3 * 5) << "the state is saved five tokens before the end";
}

TEST(Replicas, RequestsGoByLoadAndCachedPrefix) {
  for (const auto& groups : kMixes) {
    WorkerLimits limits = kRoomyLimits;
    limits.replicas = 2;
    limits.cache_groups = groups;
    Rig rig;
    use_fake_ranks(rig, limits);
    const Request first = greedy(counting(101, 100), 4);
    const Request second = greedy(counting(101, 300), 4);
    rig.submit_together({first, second});
    rig.wait();
    const bool recurrent = groups.back().kind == CacheSpec::Kind::state;
    const int steps = recurrent ? 5 : 4;  // a save splits the prompt
    EXPECT_EQ(rig.engine->stats().steps, 1 + 2 * steps) << "each should have had a replica to itself";
    EXPECT_EQ(rig.run(second).cached_prompt_tokens, recurrent ? 96 : 100);
    EXPECT_EQ(rig.run(first).cached_prompt_tokens, recurrent ? 96 : 100);
  }
}

}  // namespace
}  // namespace talus::test
