#pragma once

#include "cli/bench_report.h"
#include "flags/flag.h"
#include "frontend/loader.h"

namespace talus {

// Lengths are in tokens.
struct BenchConfig {
  std::vector<int> prefill = {512};
  int decode = 128;
  std::vector<int> contexts = {1};
  int concurrency = 32;
  int input_length = 128;
  int output_length = 64;
  int repetitions = 3;
  bool per_op = false;
  bool json = false;
};

std::span<const Flag<BenchConfig>> bench_flags();

// `vllm bench` takes a benchmark's name where talus takes the model. If `word` is one, and no folder, this is an Error
// that says what to run.
void refuse_vllm_benchmark(const std::string& word);

// Loads the model and runs seeded random prompts through its engine, greedily and without prefix caching.
BenchReport run_bench(const BenchConfig& config, EngineConfig engine_config);

}  // namespace talus
