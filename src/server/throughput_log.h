#pragma once

#include "engine/engine.h"
#include "server/http.h"

namespace talus {

// Logs the engine's throughput at intervals, but sets no timer while the server is idle. Lives on the event loop.
class ThroughputLog {
 public:
  ThroughputLog(HttpServer& http, const Engine& engine) : http_(http), engine_(engine) {}

  // Call it for each request that may give the engine work.
  void resume();

 private:
  void report();

  HttpServer& http_;
  const Engine& engine_;
  EngineStats reported_;
  bool timer_set_ = false;
  bool had_request_ = false;  // in this interval; the engine may not have seen it yet
};

}  // namespace talus
