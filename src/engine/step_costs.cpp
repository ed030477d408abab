#include "engine/step_costs.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace talus {
namespace {

// The three leading bits: exact up to 8, then four classes to an octave.
int size_class(int tokens) {
  const int dropped = std::max(static_cast<int>(std::bit_width(static_cast<unsigned>(tokens))) - 3, 0);
  return tokens >> dropped << dropped;
}

}  // namespace

double StepCosts::seconds(int tokens) const {
  auto above = points_.lower_bound(size_class(tokens));
  if (above != points_.end() && above->second.tokens < tokens) ++above;
  if (above == points_.begin()) return above->second.seconds * tokens / above->second.tokens;
  const Point& low = std::prev(above)->second;
  if (above == points_.end()) return low.seconds * std::sqrt(static_cast<double>(tokens) / low.tokens);
  const Point& high = above->second;
  return std::lerp(low.seconds, high.seconds, static_cast<double>(tokens - low.tokens) / (high.tokens - low.tokens));
}

// An interruption only adds time, so a rise is believed slowly, and of a size's first two measurements the lower
// counts.
void StepCosts::record(int tokens, double measured) {
  const auto [place, is_new] = points_.try_emplace(size_class(tokens), Point{tokens, measured});
  Point& point = place->second;
  if (!is_new) {
    const double expected = seconds(tokens);
    const double surprise = std::min(measured / expected, 1.5);
    if (!point.confirmed) {
      point = {tokens, std::min(measured, expected), true};
    } else if (tokens == last_tokens_) {
      for (auto& [key, other] : points_) other.seconds *= std::lerp(1.0, surprise, 0.25);
    } else {
      point = {tokens, expected * std::lerp(1.0, surprise, 0.5), true};
    }
  }
  bound_by(point);
  last_tokens_ = tokens;
  ++records_;
}

// A step costs no more than a larger one, and no more for each token than a smaller one. That corrects stale sizes.
void StepCosts::bound_by(Point& measured) {
  for (auto& [key, other] : points_) {
    const double ratio = static_cast<double>(other.tokens) / measured.tokens;
    if (ratio < 1) measured.seconds = std::min(measured.seconds, other.seconds / ratio);
    other.seconds = std::min(other.seconds, measured.seconds * std::max(ratio, 1.0));
  }
}

}  // namespace talus
