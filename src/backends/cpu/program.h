#pragma once

#include <chrono>
#include <vector>

#include "backends/cpu/phase.h"
#include "backends/cpu/thread_team.h"
#include "device/device.h"

namespace talus::cpu {

struct Clocks {
  std::chrono::duration<double> busy{0};
  bool profiling = false;
  std::vector<OpTiming> profile;
};

// Ops arranged to run as one parallel region. Row phases that only pass each row along are fused into one pass over
// the rows, and a barrier stands only where a phase touches what an unfinished one writes, or writes what it touches.
// While profiling, every op ends in a barrier, so that it can be timed.
class Program final : public Graph {
 public:
  Program(std::vector<LoweredOp> ops, ThreadTeam& team, Clocks& clocks);

  void replay() override;

 private:
  // One phase, or several row phases fused.
  using Loop = std::vector<const Phase*>;

  struct Stage {
    std::vector<Loop> loops;
    const PackedWeight* next_streamed = nullptr;  // by a later stage
    const LoweredOp* timed = nullptr;
  };

  bool join_last_stage(const Phase& phase);
  void run_member(int member);
  void run_loop(const Loop& loop, int number, int member, const PanelPair& following);

  std::vector<LoweredOp> ops_;
  ThreadTeam& team_;
  Clocks& clocks_;
  std::vector<Stage> stages_;
};

}  // namespace talus::cpu
