#pragma once

namespace talus {

// vLLM's four parallel flags.
struct ParallelLayout {
  int tensor = 1;
  int pipeline = 1;
  int data = 1;
  bool expert_parallel = false;  // ranks hold whole experts, not a slice of each

  int ranks() const { return tensor * pipeline * data; }
};

}  // namespace talus
