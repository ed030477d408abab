#pragma once

#include <map>

namespace talus {

// Learns the seconds that the target model takes for a decode step, as a function of the step's tokens.
//
// The cost is a level times a shape. Contexts grow and the machine's load changes, which moves every size's cost
// together: so a change between two steps of one size goes to the level, and the sizes not being run stay comparable.
class StepCosts {
 public:
  bool empty() const { return points_.empty(); }
  // Needs a measurement. Sizes outside those measured get a hopeful guess, so that they are tried if they might pay.
  double seconds(int tokens) const;
  void record(int tokens, double measured);

 private:
  struct Point {
    int tokens = 0;
    double shape = 0;
  };

  std::map<int, Point> points_;  // by size class
  double level_ = 1;
  int last_class_ = 0;
};

}  // namespace talus
