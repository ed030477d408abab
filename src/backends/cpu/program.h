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

  // What runs between two barriers: loops that do not depend on each other.
  struct Stage {
    std::vector<Loop> loops;
    const PackedWeight* next_streamed = nullptr;  // the first weight that a later stage reads
    // While profiling, the op that has just ended. The stage has no loops, since a cost may read scratch that the next
    // op overwrites.
    const LoweredOp* timed = nullptr;
  };

  bool join_last_stage(const Phase& phase);
  void run_thread(int thread);
  void run_loop(const Loop& loop, int number, int thread, const PanelPair& following);

  std::vector<LoweredOp> ops_;
  ThreadTeam& team_;
  Clocks& clocks_;
  std::vector<Stage> stages_;
};

}  // namespace talus::cpu
