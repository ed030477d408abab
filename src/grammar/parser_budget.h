#pragma once

#include <stop_token>

#include "base/error.h"

namespace talus {

// The processor time that this thread has used.
double thread_cpu_seconds();

// The parser that was running is left half way through a byte, and cannot be used again.
class ParserInterrupted : public Error {
 public:
  using Error::Error;
};

// While it lives, XGrammar's parser on this thread throws ParserInterrupted once it has used `seconds` of processor
// time, or once `stop` is requested. The parser's time can grow with the cube of a text's length.
class ParserBudget {
 public:
  ParserBudget(double seconds, std::stop_token stop);
  ParserBudget(const ParserBudget&) = delete;
  ~ParserBudget();

  void count_step();

 private:
  double seconds_;
  double deadline_;
  std::stop_token stop_;
  unsigned steps_ = 0;
};

}  // namespace talus
