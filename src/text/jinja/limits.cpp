#include "text/jinja/limits.h"

#include "base/error.h"

namespace talus::jinja {
namespace {

thread_local StepBudget* active_budget = nullptr;

}  // namespace

StepBudget::StepBudget(int64_t steps) : limit_(steps) { active_budget = this; }
StepBudget::~StepBudget() { active_budget = nullptr; }

void spend(size_t steps) {
  StepBudget* budget = active_budget;
  if (budget == nullptr) return;
  budget->spent_ += static_cast<int64_t>(steps);
  if (budget->spent_ > budget->limit_) fail("rendering takes more than {} steps", budget->limit_);
}

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) fail("the text grows past {} MiB", kMaxTextBytes >> 20);
}

void check_item_count(size_t items) {
  if (items > kMaxItems) fail("a list grows past {} items", kMaxItems);
}

Descent::Descent(int& depth, int limit) : depth_(depth) {
  if (depth >= limit) fail("nested deeper than {} levels", limit);
  ++depth;
}

}  // namespace talus::jinja
