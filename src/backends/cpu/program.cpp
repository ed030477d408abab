#include "backends/cpu/program.h"

#include <algorithm>

namespace talus::cpu {
namespace {

enum class Dependence { none, within_rows, across_rows };

Dependence dependence(const Access& a, const Access& b) {
  if ((!a.writes && !b.writes) || a.end() <= b.begin || b.end() <= a.begin) return Dependence::none;
  const size_t span = std::max(a.begin + a.row_bytes, b.begin + b.row_bytes) - std::min(a.begin, b.begin);
  const bool same_rows = a.by_row && b.by_row && a.stride == b.stride && span <= a.stride;
  return same_rows ? Dependence::within_rows : Dependence::across_rows;
}

Dependence dependence(const std::vector<const Phase*>& earlier, const Phase& phase) {
  Dependence strongest = Dependence::none;
  for (const Phase* other : earlier) {
    for (const Access& a : other->accesses) {
      for (const Access& b : phase.accesses) strongest = std::max(strongest, dependence(a, b));
    }
  }
  return strongest;
}

// Fetches the start of a thread's next weights, a little at a time, while it has nothing else to do.
class IdlePrefetch {
 public:
  void aim(const PanelPair& panels) {
    if (panels != panels_) offset_ = 0;
    panels_ = panels;
  }

  bool step() {
    if (panels_[0] == nullptr || offset_ >= kStreamBytes) return false;
    for (const size_t end = offset_ + kStepBytes; offset_ < end; offset_ += kLineBytes) {
      for (const std::byte* panel : panels_) __builtin_prefetch(panel + offset_, 0, 2);
    }
    return true;
  }

 private:
  static constexpr size_t kStepBytes = 256;
  static constexpr size_t kStreamBytes = size_t{128} << 10;  // two of these leave half of a small L2 cache alone

  PanelPair panels_{};
  size_t offset_ = 0;
};

int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

Program::Program(std::vector<LoweredOp> ops, ThreadTeam& team, Clocks& clocks)
    : ops_(std::move(ops)), team_(team), clocks_(clocks) {
  for (const LoweredOp& op : ops_) {
    for (const Phase& phase : op.phases) {
      if (!join_last_stage(phase)) stages_.push_back({.loops = {{&phase}}});
    }
    if (clocks.profiling) stages_.push_back({.timed = &op});
  }
  for (size_t later = stages_.size(); later-- > 1;) {
    const auto& loops = stages_[later].loops;
    const auto streaming = std::ranges::find_if(loops, [](const Loop& loop) { return loop[0]->streamed != nullptr; });
    stages_[later - 1].next_streamed =
        streaming != loops.end() ? (*streaming)[0]->streamed : stages_[later].next_streamed;
  }
}

bool Program::join_last_stage(const Phase& phase) {
  if (stages_.empty() || stages_.back().timed != nullptr) return false;
  std::vector<Loop>& loops = stages_.back().loops;
  const auto fusable = std::ranges::find_if(
      loops, [&](const Loop& loop) { return phase.live_rows != nullptr && loop[0]->live_rows == phase.live_rows; });
  for (auto loop = loops.begin(); loop != loops.end(); ++loop) {
    if (dependence(*loop, phase) > (loop == fusable ? Dependence::within_rows : Dependence::none)) return false;
  }
  if (fusable != loops.end()) {
    fusable->push_back(&phase);
  } else if (loops.size() < ThreadTeam::kLoopsPerStage) {
    loops.push_back({&phase});
  } else {
    return false;
  }
  return true;
}

void Program::replay() {
  const auto start = std::chrono::steady_clock::now();
  team_.run([this](int thread) { run_thread(thread); });
  clocks_.busy += std::chrono::steady_clock::now() - start;
}

void Program::run_thread(int thread) {
  IdlePrefetch prefetch;
  int64_t op_start = clocks_.profiling ? now_ns() : 0;
  for (size_t index = team_.stage(); index < stages_.size(); ++index) {
    const Stage& stage = stages_[index];
    const PackedWeight* const next = stage.next_streamed;
    const PanelPair following = next != nullptr ? next->pair(0, team_.first_item(next->pairs(), thread)) : PanelPair{};
    for (size_t number = 0; number < stage.loops.size(); ++number) {
      run_loop(stage.loops[number], static_cast<int>(number), thread, following);
    }
    if (stage.timed != nullptr && thread == 0) {
      const int64_t duration = now_ns() - op_start;
      const Cost cost = stage.timed->cost ? stage.timed->cost() : Cost{};
      clocks_.profile.push_back(
          {stage.timed->name, op_start, duration, cost.operations, cost.bytes, cost.integer_bits});
      op_start = now_ns();
    }
    prefetch.aim(following);
    if (index + 1 == stages_.size() || !team_.barrier(thread, [&] { return prefetch.step(); })) return;
  }
}

void Program::run_loop(const Loop& loop, int number, int thread, const PanelPair& following) {
  const Phase& first = *loop[0];
  if (first.live_rows == nullptr) {
    team_.share(number, first.count(), thread, [&](int index, bool last) {
      first.run({index, thread, last, following});
    });
    return;
  }
  team_.share(number, *first.live_rows, thread, [&](int row, bool last) {
    for (const Phase* phase : loop) phase->run({row, thread, last, following});
  });
}

}  // namespace talus::cpu
