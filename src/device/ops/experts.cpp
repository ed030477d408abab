#include "device/ops/experts.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <span>

namespace talus {
namespace {

constexpr float kExcluded = -std::numeric_limits<float>::infinity();
// Above kExcluded, so that a token gets distinct experts even if its logits are not numbers.
constexpr float kWorstScore = std::numeric_limits<float>::lowest();

// The index of the first largest value, which then leaves the contest.
int take_best(std::span<float> values) {
  const auto best = std::ranges::max_element(values);
  *best = kExcluded;
  return static_cast<int>(best - values.begin());
}

void score_experts(RouterScore kind, const float* logits, std::span<float> scores) {
  if (kind == RouterScore::sqrt_softplus) {
    std::transform(logits, logits + scores.size(), scores.begin(), [](float logit) { return sqrt_softplus(logit); });
    return;
  }
  const bool sigmoid = kind == RouterScore::sigmoid;
  const float largest = *std::max_element(logits, logits + scores.size());
  for (size_t i = 0; i < scores.size(); ++i) {
    scores[i] = sigmoid ? 1 / (1 + std::exp(-logits[i])) : std::exp(logits[i] - largest);
  }
  if (sigmoid) return;
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0f);
  for (float& score : scores) score /= total;
}

void exclude_weak_groups(int kept_groups, std::span<float> choices, std::span<float> group_scores) {
  const size_t size = choices.size() / group_scores.size();
  for (size_t group = 0; group < group_scores.size(); ++group) {
    float best = kWorstScore;
    float second = size > 1 ? kWorstScore : 0;
    for (const float choice : choices.subspan(group * size, size)) {
      second = std::max(second, std::min(best, choice));
      best = std::max(best, choice);
    }
    group_scores[group] = std::fmax(best + second, kWorstScore);
  }
  for (int i = 0; i < kept_groups; ++i) take_best(group_scores);
  for (size_t group = 0; group < group_scores.size(); ++group) {
    if (group_scores[group] != kExcluded) std::ranges::fill(choices.subspan(group * size, size), kExcluded);
  }
}

}  // namespace

void RouteOp::route_row(int row, float* scratch) const {
  const size_t count = logits.cols;
  const std::span scores(scratch, count);
  const std::span choices(scratch + count, count);
  score_experts(routing.score, logits.floats(row), scores);
  for (size_t i = 0; i < count; ++i) {
    choices[i] = std::fmax(scores[i] + (choice_bias != nullptr ? choice_bias[i] : 0), kWorstScore);
  }
  if (routing.kept_groups < routing.groups)
    exclude_weak_groups(routing.kept_groups, choices, std::span(scratch + 2 * count, routing.groups));

  const std::span chosen(weights.floats(row), experts.cols);
  for (int i = 0; i < experts.cols; ++i) {
    experts.ints(row)[i] = take_best(choices);
    chosen[i] = scores[experts.ints(row)[i]];
  }
  const float total = routing.normalize ? std::accumulate(chosen.begin(), chosen.end(), 0.0f) + 1e-20f : 1;
  for (float& weight : chosen) weight = weight / total * routing.scale;
  for (int i = 0; expert_scales != nullptr && i < experts.cols; ++i) chosen[i] *= expert_scales[experts.ints(row)[i]];
}

}  // namespace talus
