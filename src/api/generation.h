#pragma once

#include <talus/talus.h>

#include "engine/engine.h"

namespace talus {

class Generation::State {
 public:
  // Submits `requests`, which are valid. With `whole`, a choice's outputs are joined into one.
  State(std::shared_ptr<Engine> engine, std::vector<Request> requests, bool whole);
  State(const State&) = delete;
  ~State();

  std::optional<Output> next();

 private:
  class Inbox;

  const std::shared_ptr<Engine> engine_;
  const std::shared_ptr<Inbox> inbox_;  // shared with the engine's sinks, which outlive an abort
  std::vector<RequestId> submitted_;
  size_t open_choices_ = 0;
};

}  // namespace talus
