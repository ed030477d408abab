#include "engine/rig.h"

namespace talus::test {
namespace {

TEST(Scheduler, AFullPrefixHitRecomputesTheLastBlockAndLaterHitsContinue) {
  Rig rig;
  const Reply& first = rig.run(greedy(counting(8), 6));
  const Reply& second = rig.run(greedy(counting(8), 6));
  EXPECT_EQ(first.cached_prompt_tokens, 0);
  EXPECT_EQ(second.cached_prompt_tokens, 4);
  EXPECT_EQ(second.tokens, first.tokens);

  std::vector<Token> extended = counting(8);
  extended.insert(extended.end(), first.tokens.begin(), first.tokens.end());
  EXPECT_EQ(rig.run(greedy(extended, 1)).cached_prompt_tokens, 12);
  EXPECT_EQ(rig.engine->stats().prefix_cache_queries, 8 + 8 + 14);
  EXPECT_EQ(rig.engine->stats().prefix_cache_hits, 4 + 12);
}

TEST(Scheduler, WithLookaheadAHitNeedsTheSameSuccessor) {
  WorkerLimits limits = kRoomyLimits;
  limits.block_lookahead = 1;
  Rig rig(limits);
  rig.run(greedy(counting(10), 1));
  EXPECT_EQ(rig.run(greedy({1, 2, 3, 4, 5, 6, 7, 8, 9, 99}, 1)).cached_prompt_tokens, 8);
  EXPECT_EQ(rig.run(greedy({1, 2, 3, 4, 5, 6, 7, 8, 99, 99}, 1)).cached_prompt_tokens, 4);
}

TEST(Scheduler, ALongPromptWaitsUntilAllOfItFits) {
  Rig rig({.vocab_size = 1000,
           .max_model_len = 80,
           .max_num_seqs = 8,
           .max_num_batched_tokens = 8,
           .block_size = 4,
           .num_pages = 20},
          {.prefix_caching = false});
  rig.submit_together({greedy({1, 2}, 38), greedy({3, 4}, 38), greedy(counting(64), 8)});
  rig.wait();
  EXPECT_EQ(rig.replies[2][0].tokens.size(), 8);
  EXPECT_EQ(rig.engine->stats().preemptions, 1);
}

TEST(Scheduler, DecodesGoOnBesideAChunkedPrompt) {
  std::vector<std::vector<int>> counts;
  WorkerLimits limits = kRoomyLimits;
  limits.max_num_batched_tokens = 8;
  Rig rig(limits);
  rig.worker->on_plan = [&](const StepPlan& plan) {
    counts.emplace_back();
    for (const SequenceStep& step : plan.steps) counts.back().push_back(step.count);
  };
  rig.submit_together({greedy({7, 7}, 4), greedy(counting(18), 2)});
  rig.wait();
  rig.engine.reset();
  counts.resize(5);
  EXPECT_EQ(counts, (std::vector<std::vector<int>>{{1}, {2, 6}, {1, 7}, {1, 5}, {1, 1}}));
}

TEST(Scheduler, ChoicesComputeTheirPromptOnce) {
  for (size_t variant = 0; variant < 2 * kMixes.size(); ++variant) {
    SCOPED_TRACE(variant);
    const bool scored = variant % 2 == 1;
    int computed = 0;
    WorkerLimits limits = kRoomyLimits;
    limits.cache_groups = kMixes[variant / 2];
    Rig rig(limits);
    rig.worker->on_plan = [&](const StepPlan& plan) {
      for (const SequenceStep& step : plan.steps) computed += step.count;
    };
    Request request{.prompt = counting(41), .choices = 4, .max_tokens = 1};
    if (scored) request.sampling.prompt_logprobs = 0;
    rig.run(request);
    // A state is saved five tokens before the end.
    EXPECT_EQ(computed, 41 + 3 * (limits.cache_groups.back().kind == CacheSpec::Kind::state ? 5 : 1));
    EXPECT_EQ(rig.replies[0][3].prompt_logprobs.size(), scored ? 40 : 0);
    EXPECT_NE(rig.replies[0][0].tokens, rig.replies[0][1].tokens);
  }
}

TEST(Scheduler, ScoresAPromptThatFillsTheContext) {
  Rig rig;
  Request request = greedy(counting(kRoomyLimits.max_model_len), 0);
  rig.run(request);
  request.sampling.prompt_logprobs = 0;
  const Reply& reply = rig.run(request);
  EXPECT_EQ(reply.cached_prompt_tokens, 0);
  EXPECT_EQ(reply.prompt_logprobs.size(), kRoomyLimits.max_model_len - 1);
  EXPECT_TRUE(reply.tokens.empty());
  EXPECT_EQ(reply.summary->reason, FinishReason::length);
}

TEST(Scheduler, CountsDrafts) {
  WorkerLimits limits = kRoomyLimits;
  limits.max_draft_length = 3;
  Rig rig(limits);
  rig.worker->script = counting(20);
  rig.worker->wrong_drafts_in_four = 0;
  EXPECT_EQ(rig.run(greedy({1}, 1 + 4 + 4 + 2)).tokens, counting(11));
  const EngineStats stats = rig.engine->stats();
  EXPECT_EQ(stats.steps, 4);
  EXPECT_EQ(stats.drafts, 3);
  EXPECT_EQ(stats.draft_tokens, 7);
  EXPECT_THAT(stats.accepted_per_position, testing::ElementsAre(3, 2, 2));
}

TEST(Scheduler, ALoneSequenceNeedsExactlyMostPages) {
  for (const auto& groups : kMixes) {
    WorkerLimits limits = kRoomyLimits;
    limits.max_num_batched_tokens = 21;
    limits.max_draft_length = 3;
    use_groups(limits, groups, 0);
    Rig rig(limits);
    for (const int length : {200, 200, 255, 1}) {
      EXPECT_EQ(rig.run(greedy(counting(length), 256 - length)).tokens.size(), 256 - length);
    }
    EXPECT_EQ(rig.engine->stats().preemptions, 0);
    --limits.num_pages;
    EXPECT_THAT(error_of([&] { Rig refused(limits); }), testing::HasSubstr("--max-model-len"));
  }
}

}  // namespace
}  // namespace talus::test
