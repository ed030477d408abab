#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backends/host/scalar_rows.h"
#include "backends/reference/ops.h"

namespace talus::reference {
namespace {

std::vector<Token> best_first(const std::vector<float>& logits) {
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](Token a, Token b) { return logits[a] > logits[b]; });
  return order;
}

Token draw(const std::vector<float>& logits, const SampleRequest& request) {
  const std::vector<Token> order = best_first(logits);
  if (request.temperature == 0) return order[0];

  std::vector<double> weights;
  for (const float logit : logits) weights.push_back(std::exp((logit - logits[order[0]]) / request.temperature));
  // Returns the weight that is left.
  const auto drop_below = [&](double floor) {
    std::ranges::replace_if(
        weights, [floor](double weight) { return weight < floor; }, 0);
    return std::accumulate(weights.begin(), weights.end(), 0.0);
  };
  double total = drop_below(request.min_p);
  if (request.top_k > 0 && request.top_k < std::ssize(order)) total = drop_below(weights[order[request.top_k - 1]]);
  if (request.top_p < 1) {
    double mass = 0;
    const auto last = std::ranges::find_if(order, [&](Token token) {
      mass += weights[token];
      return mass >= request.top_p * total;
    });
    total = drop_below(weights[*last]);
  }
  double remaining = request.uniform * total;
  for (Token token = 0; token < std::ssize(weights); ++token) {
    remaining -= weights[token];
    if (remaining < 0) return token;
  }
  return order[0];
}

}  // namespace

void sample_row(const SampleOp& op, int row) {
  const SampleRequest& request = op.requests[row];
  SampleResult& result = op.results[row];
  const std::vector<float> logits(op.logits.row(row), op.logits.row(row) + op.logits.cols);

  std::vector<float> adjusted = logits;
  for (int i = 0; i < request.adjustments; ++i) {
    const LogitAdjustment& adjustment = op.adjustments[request.first_adjustment + i];
    adjusted[adjustment.token] = adjusted_logit(logits[adjustment.token], adjustment);
  }
  for (Token token = 0; request.mask >= 0 && token < op.logits.cols; ++token) {
    const uint32_t word = op.masks[request.mask * mask_words(op.logits.cols) + token / 32];
    if ((word >> (token % 32)) % 2 == 0) adjusted[token] = -INFINITY;
  }
  result.token = request.given_token >= 0 ? request.given_token : draw(adjusted, request);
  if (request.top_tokens < 0) return;

  const std::vector<Token> order = best_first(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - logits[order[0]]);
  const auto logprob = [&](Token token) {
    return static_cast<float>(logits[token] - logits[order[0]] - std::log(total));
  };
  result.logprob = logprob(result.token);
  result.rank = 1 + std::ranges::count_if(logits, [&](float logit) { return logit > logits[result.token]; });
  for (int i = 0; i < request.top_tokens; ++i) {
    result.top_tokens[i] = order[i];
    result.top_logprobs[i] = logprob(order[i]);
  }
}

}  // namespace talus::reference
