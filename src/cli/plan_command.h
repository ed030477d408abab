#pragma once

#include "flags/flag.h"
#include "frontend/loader.h"

namespace talus {

struct PlanConfig {
  std::optional<size_t> rank_memory;
};

std::span<const Flag<PlanConfig>> plan_flags();

// A table of what each rank would hold and send, and a line on the context that fits.
std::string describe_plan(const PlanConfig& config, const EngineConfig& engine);

}  // namespace talus
