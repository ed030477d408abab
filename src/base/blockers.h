#pragma once

#include <functional>
#include <string>
#include <vector>

namespace talus {

// Gathers the reasons why a start cannot go ahead, so that the user learns of all of them from one try.
class Blockers {
 public:
  // Runs the check, and keeps the message of any Error that it throws. Returns whether it passed.
  bool check(const std::function<void()>& action);

  // Throws one Error with every message kept, if there is any.
  void refuse_any() const;

 private:
  std::vector<std::string> messages_;
};

}  // namespace talus
