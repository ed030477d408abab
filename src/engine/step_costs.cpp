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
  if (above == points_.begin()) return level_ * above->second.shape * tokens / above->second.tokens;
  const Point& low = std::prev(above)->second;
  if (above == points_.end()) return level_ * low.shape * std::sqrt(static_cast<double>(tokens) / low.tokens);
  const Point& high = above->second;
  return level_ *
         std::lerp(low.shape, high.shape, static_cast<double>(tokens - low.tokens) / (high.tokens - low.tokens));
}

void StepCosts::record(int tokens, double measured) {
  const int key = size_class(tokens);
  if (!points_.contains(key)) {
    // No step costs more than its tokens would in several smaller steps; a longer one was interrupted.
    if (const auto above = points_.lower_bound(key); above != points_.begin()) {
      const Point& low = std::prev(above)->second;
      measured = std::min(measured, level_ * low.shape * tokens / low.tokens);
    }
    points_[key] = {tokens, measured / level_};
  } else {
    const double expected = seconds(tokens);
    const double surprise = std::min(measured / expected, 1.5);
    if (key == last_class_ && points_[key].tokens == tokens) {
      level_ *= std::lerp(1.0, surprise, 0.25);
    } else {
      points_[key] = {tokens, expected / level_ * std::lerp(1.0, surprise, 0.5)};
    }
  }
  last_class_ = key;
}

}  // namespace talus
