#pragma once

#include <cstddef>
#include <cstdint>

namespace talus::jinja {

constexpr int64_t kMaxSteps = 50'000'000;  // one for each node evaluated and each element visited
constexpr size_t kBytesPerStep = 64;       // of text copied or searched
constexpr size_t kMaxTextBytes = 64 << 20;
constexpr size_t kMaxSourceBytes = 1 << 20;
constexpr size_t kMaxItems = 1'000'000;  // in one list
constexpr int kMaxRange = 100'000;       // as in Jinja's sandbox
constexpr int kMaxSyntaxDepth = 200;
constexpr int kMaxValueDepth = 256;
constexpr int kMaxEvaluationDepth = 1000;  // statements and expressions in progress, across macro calls

// Limits the work of this thread while it lives. Every operation on values spends from it, so it is not passed around.
class StepBudget {
 public:
  explicit StepBudget(int64_t steps);
  ~StepBudget();
  StepBudget(const StepBudget&) = delete;
  StepBudget& operator=(const StepBudget&) = delete;

 private:
  friend void spend(size_t steps);
  int64_t limit_;
  int64_t spent_ = 0;
};

void spend(size_t steps = 1);
inline void spend_on_text(size_t bytes) { spend(1 + bytes / kBytesPerStep); }
void check_text_size(size_t bytes);
void check_item_count(size_t items);

// One level of recursion, counted in `depth`.
class Descent {
 public:
  Descent(int& depth, int limit);
  ~Descent() { --depth_; }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;

 private:
  int& depth_;
};

}  // namespace talus::jinja
