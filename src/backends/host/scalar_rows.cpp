#include "backends/host/scalar_rows.h"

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

void score_experts(const RouteOp& op, const float* logits, std::span<float> scores) {
  const float largest = *std::max_element(logits, logits + scores.size());
  for (size_t i = 0; i < scores.size(); ++i) {
    scores[i] = op.sigmoid ? 1 / (1 + std::exp(-logits[i])) : std::exp(logits[i] - largest);
  }
  if (op.sigmoid) return;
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

void rope_angles_row(const RopeAnglesOp& op, int row) {
  const int pairs = op.out.cols / 2;
  const auto position = static_cast<float>(*op.positions.row(row));
  float* const out = op.out.row(row);
  for (int pair = 0; pair < pairs; ++pair) {
    const float angle = position * op.inverse_frequencies[pair];
    out[pair] = std::cos(angle) * op.magnitude;
    out[pairs + pair] = std::sin(angle) * op.magnitude;
  }
}

void route_row(const RouteOp& op, int row, float* scratch) {
  const size_t count = op.logits.cols;
  const std::span scores(scratch, count);
  const std::span choices(scratch + count, count);
  score_experts(op, op.logits.row(row), scores);
  for (size_t i = 0; i < count; ++i) {
    choices[i] = std::fmax(scores[i] + (op.choice_bias != nullptr ? op.choice_bias[i] : 0), kWorstScore);
  }
  if (op.kept_groups < op.groups)
    exclude_weak_groups(op.kept_groups, choices, std::span(scratch + 2 * count, op.groups));

  const std::span weights(op.weights.row(row), op.experts.cols);
  for (int i = 0; i < op.experts.cols; ++i) {
    op.experts.row(row)[i] = take_best(choices);
    weights[i] = scores[op.experts.row(row)[i]];
  }
  const float total = op.normalize ? std::accumulate(weights.begin(), weights.end(), 0.0f) + 1e-20f : 1;
  for (float& weight : weights) weight = weight / total * op.scale;
}

}  // namespace talus
