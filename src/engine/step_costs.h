#pragma once

#include <cstdint>
#include <map>

namespace talus {

// Learns the seconds that the target model takes for a decode step, as a function of the step's tokens.
//
// Contexts grow and the machine's load changes, which moves every size's cost together. So a change between two steps
// of one size scales all sizes, and those not being run stay comparable.
class StepCosts {
 public:
  // The very first step is often slow, so one is not enough.
  bool ready() const { return records_ >= 2; }
  // Needs ready(). Sizes outside those measured get a hopeful guess, so that they are tried if they might pay.
  double seconds(int tokens) const;
  void record(int tokens, double measured);

 private:
  struct Point {
    int tokens = 0;
    double seconds = 0;
    bool confirmed = false;  // measured more than once
  };

  void bound_by(Point& measured);

  std::map<int, Point> points_;  // by size class
  int last_tokens_ = 0;
  int64_t records_ = 0;
};

}  // namespace talus
