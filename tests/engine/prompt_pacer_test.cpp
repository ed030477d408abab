#include <algorithm>
#include <future>

#include "engine/fake_ranks.h"

namespace talus::test {
namespace {

// A machine on which a token's attention costs as much as its products at a context of 2,000.
double step_seconds(const StepPlan& plan) {
  double seconds = 0;
  for (const SequenceStep& step : plan.steps) {
    seconds += 0.004 * step.count * (1 + (step.cached + step.count / 2.0) / 2000);
  }
  return seconds;
}

WorkerLimits long_limits() {
  WorkerLimits limits = kRoomyLimits;
  limits.max_model_len = 8000;
  limits.max_num_batched_tokens = 1024;
  limits.block_size = 64;
  return limits;
}

std::vector<Token> long_prompt(int length) {
  std::vector<Token> prompt(length);
  for (int i = 0; i < length; ++i) prompt[i] = i % 997;
  return prompt;
}

// Records the steps that end with a chunk of a long prompt. A first request gives the pacer its measurement.
struct PacedRig : Rig {
  explicit PacedRig(PromptPacing pacing, double (*seconds_of)(const StepPlan&) = step_seconds)
      : Rig(long_limits(), {.pacing = pacing}) {
    worker->seconds_of = seconds_of;
    worker->on_plan = [this](const StepPlan& plan) {
      if (plan.steps.empty() || plan.steps.back().count <= 3) return;
      chunks.push_back(plan.steps.back().count);
      seconds.push_back(worker->seconds_of(plan));
    };
    run(greedy({5, 6, 7}, 1));
  }

  std::vector<int> chunks;
  std::vector<double> seconds;
};

TEST(PromptPacer, ALongPromptStallsAStreamWithinTheLimitAndUsesMostOfIt) {
  PacedRig rig({.longest_stall_seconds = 0.5});
  rig.submit_together({greedy({1, 2}, 150), greedy(long_prompt(4000), 2)});
  rig.wait();
  EXPECT_LT(std::ranges::max(rig.seconds), 0.5);
  rig.seconds.pop_back();  // the prompt's remainder
  EXPECT_GT(std::ranges::min(rig.seconds), 0.3);

  Rig unpaced(long_limits());
  EXPECT_EQ(rig.replies[2][0].tokens, unpaced.run(greedy(long_prompt(4000), 2)).tokens);
}

TEST(PromptPacer, APromptAloneRunsInFullSteps) {
  PacedRig rig({.longest_stall_seconds = 0.5});
  rig.run(greedy(long_prompt(2500), 2));
  EXPECT_EQ(rig.chunks, (std::vector{1024, 1024, 452}));
}

TEST(PromptPacer, APromptThatResumesAtALongContextStaysWithinTheLimit) {
  PacedRig rig({.longest_stall_seconds = 0.5});
  rig.run(greedy(long_prompt(6000), 1));
  rig.run(greedy({9, 9, 9}, 1));
  rig.seconds.clear();
  rig.submit_together({greedy({1, 2}, 60), greedy(long_prompt(6500), 1)});
  rig.wait();
  EXPECT_GT(rig.replies.back()[0].cached_prompt_tokens, 5900);
  EXPECT_LT(std::ranges::max(rig.seconds), 0.5);
}

TEST(PromptPacer, ABurstOfShortPromptsIsPacedOnlyForAStreamThatHadBegun) {
  std::vector<Request> burst;
  burst.reserve(10);
  for (int i = 0; i < 10; ++i) burst.push_back(greedy(counting(200, 10 + i), 4));
  PacedRig alone({.longest_stall_seconds = 0.5});
  alone.submit_together(burst);
  alone.wait();
  EXPECT_EQ(alone.seconds.size(), 2);

  PacedRig beside({.longest_stall_seconds = 0.5});
  std::promise<void> ended;
  beside.engine->submit(greedy({1, 2}, 100), [&](ChoiceOutput&& output) {
    for (const Request& request : std::exchange(burst, {})) beside.submit(request);
    if (output.finished) ended.set_value();
  });
  ended.get_future().wait();
  beside.engine.reset();
  EXPECT_GT(beside.seconds.size(), 20);
  EXPECT_LT(std::ranges::max(beside.seconds), 0.5);
}

TEST(PromptPacer, APromptYieldsToAStreamOnAnotherReplica) {
  WorkerLimits limits = long_limits();
  limits.replicas = 2;
  Rig rig;
  FakeRanks& ranks = use_fake_ranks(rig, limits, {.pacing = {.longest_stall_seconds = 0.5}});
  ranks.seconds_of = step_seconds;
  double longest = 0;
  size_t most_sequences = 0;
  ranks.on_plan = [&](const StepPlan& plan) {
    longest = std::max(longest, step_seconds(plan));
    most_sequences = std::max(most_sequences, plan.steps.size());
  };
  rig.submit_together({greedy({1, 2}, 150), greedy(long_prompt(4000), 2)});
  rig.wait();
  rig.engine.reset();
  EXPECT_EQ(most_sequences, 1) << "each should have had a replica to itself";
  EXPECT_LT(longest, 0.5);
}

// Reading the weights takes 0.8 s, in which 50 tokens can be multiplied. The stream waits that long in any case.
TEST(PromptPacer, APromptIsNotChargedForTheTimeOfAPlainStep) {
  PacedRig rig({.longest_stall_seconds = 0.5}, [](const StepPlan& plan) {
    int tokens = 0;
    for (const SequenceStep& step : plan.steps) tokens += step.count;
    return 0.016 * std::max(tokens, 50);
  });
  rig.run(greedy({1, 2}, 3));
  rig.submit_together({greedy({1, 2}, 100), greedy(long_prompt(2000), 1)});
  rig.wait();
  EXPECT_GT(rig.chunks[rig.chunks.size() / 2], 50);
  EXPECT_LT(std::ranges::max(rig.seconds), 0.8 + 0.5);
}

TEST(PromptPacer, AChunkIsNeverTooShortToPayForItsWeights) {
  for (const int sparsity : {1, 16}) {
    PacedRig rig({.longest_stall_seconds = 0.001, .expert_sparsity = sparsity});
    rig.submit_together({greedy({1, 2}, 100), greedy(long_prompt(510), 1)});
    rig.wait();
    std::vector<int> expected(512 / (8 * sparsity), 8 * sparsity);
    expected.front() -= 2;  // the stream's own prompt
    EXPECT_EQ(rig.chunks, expected);
  }
}

}  // namespace
}  // namespace talus::test
