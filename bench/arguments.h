#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/log.h"
#include "flags/engine_flags.h"

namespace talus::bench {

// Words like quantization=int8 are engine flags. `run` gets their config and the other words.
template <class Run>
int run_tool(int argc, char** argv, Run run) {
  try {
    FlagValues flags;
    std::vector<std::string> words;
    for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc)) {
      const size_t equals = word.find('=');
      (equals == std::string::npos ? words : flags[word.substr(0, equals)]).push_back(word.substr(equals + 1));
    }
    for (const auto& [name, given] : flags) {
      const auto name_of = [](const auto& flag) { return flag.spec.name; };
      if (std::ranges::count(engine_flags(), name, name_of) == 0) fail("{} is not a flag of the engine", name);
    }
    run(engine_config(flags), words);
    return 0;
  } catch (const std::exception& error) {
    log_error("{}", error.what());
    return 1;
  }
}

}  // namespace talus::bench
