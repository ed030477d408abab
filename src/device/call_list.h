#pragma once

#include <span>
#include <vector>

#include "device/device.h"

namespace talus {

// A graph that launches its calls one by one.
class CallList final : public Graph {
 public:
  CallList(Device& device, std::span<const Call> calls) : device_(device), calls_(calls.begin(), calls.end()) {}

  void replay() override {
    for (const Call& call : calls_) device_.launch(call);
  }

 private:
  Device& device_;
  std::vector<Call> calls_;
};

}  // namespace talus
