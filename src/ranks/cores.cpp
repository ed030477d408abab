#include "ranks/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <tuple>

#include "base/error.h"
#include "base/host.h"
#include "nn/placement.h"

namespace talus {
namespace {

struct ProcessorSet {
  std::array<cpu_set_t, 8> words{};  // one cpu_set_t stops at 1,024 processors
};

// Its NUMA node, its core's first processor, and itself.
std::tuple<int, int, int> locate_processor(int processor) {
  const std::filesystem::path folder = fmt::format("/sys/devices/system/cpu/cpu{}", processor);
  int node = 0;
  int core = processor;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) node = std::atoi(name.c_str() + 4);
  }
  std::ifstream(folder / "topology/thread_siblings_list") >> core;
  return {node, core, processor};
}

}  // namespace

int take_share_of_cores(RankGroup& host) {
  ProcessorSet own;
  sched_getaffinity(0, sizeof own, own.words.data());
  // A launcher may already have given each rank, or each few, its own processors.
  Share share{0, 0};
  const std::span sets = host.all_gather(own);
  for (int rank = 0; rank < host.size(); ++rank) {
    if (!CPU_EQUAL_S(sizeof own, own.words.data(), sets[rank].words.data())) continue;
    ++share.count;
    share.index += rank < host.rank() ? 1 : 0;
  }
  const int threads = usable_cores() / share.count;
  if (threads == 0) return 0;

  std::vector<std::tuple<int, int, int>> processors;
  for (size_t processor = 0; processor < 8 * sizeof own; ++processor) {
    if (CPU_ISSET_S(processor, sizeof own, own.words.data())) processors.push_back(locate_processor(processor));
  }
  std::ranges::sort(processors);
  const Range part = share.of(static_cast<int>(processors.size()));
  own = {};
  for (int i = part.first; i < part.end(); ++i) CPU_SET_S(std::get<2>(processors[i]), sizeof own, own.words.data());
  sched_setaffinity(0, sizeof own, own.words.data());
  return threads;
}

}  // namespace talus
