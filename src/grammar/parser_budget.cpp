#include "grammar/parser_budget.h"

#include <ctime>

namespace talus {
namespace {

// Reading the clock is a system call, which costs as much as several steps.
constexpr unsigned kStepsPerCheck = 1024;

thread_local ParserBudget* current_budget = nullptr;

}  // namespace

double thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

ParserBudget::ParserBudget(double seconds, std::stop_token stop)
    : seconds_(seconds), deadline_(thread_cpu_seconds() + seconds), stop_(std::move(stop)) {
  current_budget = this;
}

ParserBudget::~ParserBudget() { current_budget = nullptr; }

void ParserBudget::count_step() {
  if (++steps_ % kStepsPerCheck == 0 && (stop_.stop_requested() || thread_cpu_seconds() > deadline_)) {
    throw ParserInterrupted(fmt::format("it is so ambiguous that one step took over {} s", seconds_));
  }
}

}  // namespace talus

namespace xgrammar {

// cmake/xgrammar_patches.cmake makes the parser call this for each byte and each rule that it completes.
void OnParserStep() {
  if (talus::current_budget != nullptr) talus::current_budget->count_step();
}

}  // namespace xgrammar
