#include "engine/draft_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

namespace talus::test {
namespace {

// A simulated machine and drafter. A step that is bound by memory costs 1.
struct DraftWorld {
  int sequences = 1;
  int max_length = 4;
  double token_cost = 0.15;  // the step costs tokens * token_cost once that is more
  double draft_cost = 0;     // for each draft, as a share of a plain step
  double offered = 1;        // the chance that the drafter has anything to propose
  std::function<double(int step)> acceptance;
  int steps = 1500;

  double target_seconds(int tokens) const { return std::max(1 + 0.02 * tokens, tokens * token_cost); }

  // Tokens a second at a fixed length, or under the policy.
  double rate(std::optional<int> fixed) const {
    std::mt19937 random(1);
    const auto uniform = [&] { return static_cast<double>(random()) / std::mt19937::max(); };
    DraftPolicy policy(max_length);
    std::vector<int> pending(sequences);
    double tokens = 0, seconds = 0;
    for (int step = 0; step < steps; ++step) {
      const DraftLengths lengths = fixed ? DraftLengths{*fixed, *fixed} : policy.choose(pending);
      int batch = 0;
      for (int& count : pending) {
        const int verified = std::min(count, lengths.verify);
        int right = 0;
        while (right < count && uniform() < acceptance(step)) ++right;
        const int compared = std::min({right + 1, verified + 1, count});
        policy.record_drafts(compared, std::min(right, compared));
        batch += 1 + verified;
        tokens += 1 + std::min(right, verified);
        count = uniform() < offered ? lengths.propose : 0;
      }
      const double drift = 1 + step % 300 / 600.0;  // contexts grow, and requests end
      const double target = drift * target_seconds(batch);
      const double draft = drift * target_seconds(sequences) * draft_cost * lengths.propose;
      seconds += target + draft;
      const double noise = step % 97 == 0 ? 20 : 1 + 0.1 * uniform();  // the first step is slow too
      policy.record_cost(sequences, batch, target * noise, draft * (1 + 0.1 * uniform()));
    }
    return tokens / seconds;
  }

  double best_fixed_rate() const {
    double best = 0;
    for (int length = 0; length <= max_length; ++length) best = std::max(best, rate(length));
    return best;
  }
};

auto steady(double acceptance) {
  return [=](int) { return acceptance; };
}

TEST(DraftPolicy, LosesLittleWhereSpeculationIsUseless) {
  const std::vector<DraftWorld> worlds = {
      {.sequences = 32, .acceptance = steady(0.7), .steps = 400},
      {.sequences = 32, .offered = 0.3, .acceptance = steady(0.4), .steps = 64},
      {.sequences = 32, .draft_cost = 0.1, .acceptance = steady(0.8), .steps = 400},
      {.draft_cost = 0.3, .acceptance = steady(0.1)},
      {.max_length = 8, .token_cost = 0.9, .offered = 0.3, .acceptance = steady(0.2)},
  };
  for (const DraftWorld& world : worlds) {
    SCOPED_TRACE(&world - worlds.data());
    ASSERT_LT(world.rate(world.max_length), 0.8 * world.rate(0));
    EXPECT_GT(world.rate(std::nullopt), 0.97 * world.rate(0));
  }
}

TEST(DraftPolicy, KeepsNearlyTheWholeGainWhereItIsUseful) {
  const std::vector<DraftWorld> worlds = {
      {.max_length = 8, .offered = 0.9, .acceptance = steady(0.93)},
      {.max_length = 16, .acceptance = steady(0.8)},
      {.max_length = 3, .draft_cost = 0.1, .acceptance = steady(0.8)},
      {.max_length = 8, .draft_cost = 0.2, .acceptance = steady(0.7)},
      {.sequences = 3, .draft_cost = 0.05, .acceptance = steady(0.8)},
  };
  for (const DraftWorld& world : worlds) {
    SCOPED_TRACE(&world - worlds.data());
    const double best = world.best_fixed_rate();
    ASSERT_GT(best, 1.3 * world.rate(0));
    EXPECT_GT(world.rate(std::nullopt), 0.95 * best);
  }
}

TEST(DraftPolicy, BeatsEveryFixedLengthWhenAcceptanceChanges) {
  for (const double draft_cost : {0.0, 0.15}) {
    const DraftWorld world{.max_length = 6,
                           .token_cost = 0.3,
                           .draft_cost = draft_cost,
                           .acceptance = [](int step) { return step / 500 % 2 == 0 ? 0.02 : 0.95; },
                           .steps = 2000};
    EXPECT_GT(world.rate(std::nullopt), 0.99 * world.best_fixed_rate()) << draft_cost;
  }
}

}  // namespace
}  // namespace talus::test
