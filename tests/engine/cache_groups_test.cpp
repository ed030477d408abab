#include "engine/rig.h"

namespace talus::test {
namespace {

WorkerLimits roomy_with(std::vector<CacheSpec> groups, int max_num_batched_tokens = 16) {
  WorkerLimits limits = kRoomyLimits;
  limits.max_model_len = 1024;
  limits.max_num_batched_tokens = max_num_batched_tokens;
  limits.cache_groups = std::move(groups);
  return limits;
}

std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int hit_of(Rig& rig, const std::vector<Token>& prompt) {
  const Reply& reply = rig.run(greedy(prompt, 1));
  EXPECT_EQ(reply.summary->error, "");
  return reply.cached_prompt_tokens;
}

// The positions after which the rig's plans save a state, if it runs one sequence at a time.
void record_saves(Rig& rig, std::vector<int>& positions) {
  rig.worker->on_plan = [&](const StepPlan& plan) {
    if (!plan.copies_after.empty()) positions.push_back(plan.steps[0].cached + plan.steps[0].count);
  };
}

TEST(Window, MemoryStopsGrowingAtTheWindow) {
  for (const bool prefix_caching : {false, true}) {
    const auto pages_touched = [&](int length) {
      Rig rig(roomy_with({kWindow}), {.prefix_caching = prefix_caching});
      EXPECT_EQ(rig.run(greedy(counting(length), length)).tokens.size(), length);
      return rig.worker->pages_touched();
    };
    const int pages = pages_touched(96);
    // A window of 4 blocks, with a chunk of 4 or with the prompt's kept window and its slack.
    EXPECT_LE(pages, prefix_caching ? 5 + 7 : 4 + 4);
    EXPECT_EQ(pages_touched(400), pages);
  }
}

TEST(Window, AHitNeedsOnlyTheBlocksInTheWindow) {
  Rig rig(roomy_with({kWindow}));
  rig.run(greedy(counting(201), 100));
  EXPECT_EQ(hit_of(rig, counting(201)), 200);
  EXPECT_EQ(hit_of(rig, counting(101)), 0) << "the pages of that window were reused";
}

TEST(Window, ASharedPromptHitsOnceItsJunctionIsKnown) {
  // Without a paged group, the junction must be near enough to the first prompt's end for a block to be left there.
  for (const auto& [groups, tail] : {std::pair(kMixes[3], 100), std::pair(kMixes[1], 20)}) {
    Rig rig(roomy_with(groups));
    EXPECT_EQ(rig.run(greedy(joined(counting(100), counting(tail, 200)), 50)).cached_prompt_tokens, 0);
    EXPECT_EQ(rig.run(greedy(joined(counting(100), counting(100, 400)), 50)).cached_prompt_tokens, 0);
    EXPECT_EQ(hit_of(rig, joined(counting(100), counting(100, 600))), 100);
  }
}

TEST(Window, TheNextTurnHitsWhetherOrNotItRepeatsTheReply) {
  for (int length = 60; length < 64; ++length) {
    Rig rig(roomy_with({kPaged, kWindow}));
    const std::vector<Token> history = joined(counting(101), rig.run(greedy(counting(101), length)).tokens);
    rig.run(greedy(counting(100, 500), 1));  // takes every spare page
    EXPECT_EQ(hit_of(rig, joined(history, counting(9, 900))), (100 + length) / 4 * 4);
    EXPECT_EQ(hit_of(rig, joined(counting(95), counting(9, 900))), 92);
  }
}

TEST(State, SavesNearThePromptsEndAndAtAJunction) {
  std::vector<int> saves;
  Rig rig(roomy_with({kPaged, kState}, 256));
  record_saves(rig, saves);
  EXPECT_EQ(hit_of(rig, joined(counting(42), counting(24, 100))), 0);
  EXPECT_EQ(hit_of(rig, joined(counting(42), counting(24, 200))), 0) << "keys alone are no hit";
  EXPECT_EQ(hit_of(rig, joined(counting(42), counting(24, 300))), 40);
  EXPECT_EQ(hit_of(rig, joined(counting(42), counting(24, 100))), 60);
  EXPECT_THAT(saves, testing::ElementsAre(60, 40, 60, 60));
}

TEST(State, TheNextTurnOfALongChatRecomputesAtMost128OldTokens) {
  for (const int lookahead : {0, 1}) {
    WorkerLimits limits = roomy_with({kPaged, kState}, 1024);
    limits.vocab_size = 5000;
    limits.max_model_len = 4200;
    limits.block_size = 16;
    limits.block_lookahead = lookahead;
    // Qwen3.5's template drops the reasoning, and with it up to four tokens at the end of the prompt.
    for (const int length : {4001, 4004, 4005}) {
      Rig rig(limits);
      rig.run(greedy(counting(length), 2));
      EXPECT_LE(length - 4 - hit_of(rig, joined(counting(length - 4), counting(30))), 16) << length;
    }
    // After a tool call, it repeats the whole reply. This one ends a token before its next save.
    Rig rig(limits);
    const std::vector<Token> history = joined(counting(3749), rig.run(greedy(counting(3749), 251)).tokens);
    EXPECT_LE(std::ssize(history) - hit_of(rig, joined(history, counting(30))), 128);
  }
}

TEST(State, AWindowIsKeptWhereAStateIsSaved) {
  for (const int lookahead : {0, 1}) {
    const auto hit_in_a_reply = [&](std::vector<CacheSpec> groups) {
      WorkerLimits limits = roomy_with(std::move(groups));
      limits.block_lookahead = lookahead;
      Rig rig(limits);
      return hit_of(rig, joined(counting(14), rig.run(greedy(counting(14), 240)).tokens));
    };
    EXPECT_EQ(hit_in_a_reply({kPaged, kState}), 200);
    EXPECT_EQ(hit_in_a_reply({kPaged, kWindow, kState}), 200);
  }
}

TEST(State, SkipsASaveThatGainsLessThanTwoBlocks) {
  std::vector<int> saves;
  Rig rig(roomy_with({kPaged, kState}));
  record_saves(rig, saves);
  for (const int length : {12, 13, 20, 21}) rig.run(greedy(counting(length), 1));
  EXPECT_THAT(saves, testing::ElementsAre(8, 16));
}

TEST(State, SavesNothingWithoutPrefixCaching) {
  Rig rig(roomy_with({kState}, 256), {.prefix_caching = false});
  rig.run(greedy(counting(100), 100));
  EXPECT_EQ(rig.engine->stats().steps, 100);
  EXPECT_EQ(rig.worker->pages_touched(), kState.pages_per_block);
}

TEST(State, DraftsNeverCarryADecodePastASaveAndOnlyTheLatestIsKept) {
  for (int variant = 0; variant < 6; ++variant) {
    SCOPED_TRACE(variant);
    WorkerLimits limits = roomy_with({kState});
    limits.max_draft_length = 4;
    limits.block_lookahead = variant % 2;
    std::vector<int> saves;
    Rig rig(limits);
    rig.worker->wrong_drafts_in_four = variant / 2 * 2;
    record_saves(rig, saves);
    std::vector<Token> history = joined(counting(14), rig.run(greedy(counting(14), 220)).tokens);
    EXPECT_THAT(saves, testing::ElementsAre(8, 72, 136, 200));
    EXPECT_EQ(rig.worker->pages_touched(), 3 * kState.pages_per_block) << "live, the prompt's end, and the latest";
    EXPECT_EQ(hit_of(rig, history), 200);
    history[200] = (history[200] + 1) % limits.vocab_size;
    EXPECT_EQ(hit_of(rig, history), limits.block_lookahead == 1 ? 8 : 200);
  }
}

TEST(State, ALongPrefillSavesAtTheEndsOfChunks) {
  std::vector<int> saves;
  Rig rig(roomy_with({kState}, 50));
  record_saves(rig, saves);
  rig.run(greedy(counting(265), 1));
  EXPECT_THAT(saves, testing::ElementsAre(100, 200, 260));
  EXPECT_EQ(rig.worker->pages_touched(), 3 * kState.pages_per_block);
}

TEST(State, RequestsThatArriveTogetherWaitForTheSave) {
  Rig rig(roomy_with({kPaged, kState}, 256));
  rig.submit_together(std::vector(3, greedy(counting(54), 2)));
  rig.wait();
  std::vector<Request> sharing;
  for (int i = 0; i < 4; ++i) sharing.push_back(greedy(joined(counting(40, 100), counting(20, 200 + 100 * i)), 2));
  rig.submit_together(sharing);
  rig.wait();
  std::vector<int> hits;
  for (const auto& choices : rig.replies) hits.push_back(choices[0].cached_prompt_tokens);
  EXPECT_THAT(hits, testing::ElementsAre(0, 48, 48, 0, 0, 40, 40));
}

TEST(State, WhenPagesAreShortASaveIsSkippedAndNothingIsPreempted) {
  WorkerLimits limits = roomy_with({kState}, 256);
  use_groups(limits, {kState}, kState.pages_per_block);
  Rig rig(limits);
  rig.submit_together({greedy(counting(50), 100), greedy(counting(50, 100), 100)});
  rig.wait();
  EXPECT_EQ(rig.engine->stats().preemptions, 0);
  EXPECT_LE(rig.engine->stats().steps, 1 + 101) << "they should have run side by side";
}

TEST(State, AHitWithNoRoomForACopyTakesTheSavedBlock) {
  WorkerLimits limits = roomy_with({}, 256);
  limits.max_model_len = 64;
  use_groups(limits, {kPaged, kState}, 0);
  Rig rig(limits);
  rig.run(greedy(counting(45), 1));
  EXPECT_EQ(hit_of(rig, counting(63)), 40);
  EXPECT_EQ(rig.engine->stats().used_pages, 0);
}

TEST(CacheGroups, APreemptedSequenceResumesFromWhatIsLeftOfItsCache) {
  for (const auto& groups : {kMixes[3], kMixes[4], kMixes[5]}) {
    WorkerLimits limits = roomy_with({}, 64);
    limits.max_model_len = 160;
    use_groups(limits, groups, 25);
    Rig rig(limits);
    int most_cached = 0;
    rig.worker->on_plan = [&](const StepPlan& plan) {
      if (!plan.started.empty()) most_cached = std::max(most_cached, plan.steps.back().cached);
    };
    // At the first length that preempts, the older is nearly done, so it evicts little of what the younger leaves.
    Rig alone(roomy_with({kState}));
    for (int length = 60; rig.engine->stats().preemptions == 0; length += 2) {
      ASSERT_LE(length, 120);
      const std::vector requests = {greedy(counting(41, length), length), greedy(counting(41, 500 + length), length)};
      rig.submit_together(requests);
      rig.wait();
      EXPECT_EQ(rig.replies.back()[0].tokens, alone.run(requests[1]).tokens);
    }
    // Saved states are evicted before any sequence is preempted.
    EXPECT_EQ(most_cached >= 40, groups.back().kind != CacheSpec::Kind::state);
    EXPECT_EQ(rig.engine->stats().used_pages, 0);
  }
}

TEST(CacheGroups, AChunkThatEndsEarlyLetsNoPromptOvertakeALongOne) {
  Rig rig(roomy_with({kPaged, kState}, 50));
  int long_prompt_left = 301;
  rig.worker->on_plan = [&](const StepPlan& plan) {
    for (const SequenceStep& step : plan.steps) {
      if (step.id == 1) long_prompt_left -= step.count;
      EXPECT_TRUE(step.id != 2 || long_prompt_left <= 1);
    }
  };
  rig.submit_together({greedy(counting(301), 1), greedy({7}, 5)});
  rig.wait();
  rig.engine.reset();
}

}  // namespace
}  // namespace talus::test
