#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "dialects/json_text.h"
#include "dialects/memory_budget.h"
#include "dialects/reply.h"
#include "dialects/service.h"
#include "dialects/structured_output.h"
#include "engine/request.h"

namespace talus {

// One request to a route that has a JSON body.
struct ApiCall {
  std::string body;
  std::string id;
  bool id_from_client = false;  // then it beats the body's request_id
  std::chrono::steady_clock::time_point arrival;
  Wake wake;
  MemoryAccount memory;
  std::optional<uint64_t> default_seed;  // for a body with no seed; absent: the engine picks one
};

// What differs between the replies of /v1/completions and /v1/chat/completions. An output stays alive and unchanged
// until the JSON written for it has been read.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;

  // Adds the members of a choice object that follow "index" and precede "stop_reason", each after a comma.
  // `first` marks the choice's first output, which in a whole reply is also its last.
  virtual void write_choice(LazyJson& json, const ChoiceOutput& output, bool first) = 0;
  // Adds members that follow "choices", each after a comma.
  virtual void write_extras(LazyJson& /*json*/) {}
};

struct StreamOptions {
  bool stream = false;
  bool final_usage = false;
  bool continuous_usage = false;
  int interval = 1;  // the fewest tokens in an event, other than a choice's first and last
};

struct GenerationJob {
  std::vector<Request> requests;  // one a prompt
  StreamOptions options;
  std::string id;
  std::string_view object;      // the reply's "object"
  bool repeats_prompt = false;  // so that even a short output may be slow to write
  std::optional<GrammarRequest> grammar;
  std::unique_ptr<ChoiceWriter> writer;
  size_t writer_bytes = 0;  // what the writer keeps of the request, besides its tokens
};

// Checks the job, or throws. The reply queues its requests once any grammar is compiled, and aborts them if it is
// dropped early.
std::unique_ptr<Reply> start_generation(Service& service, GenerationJob job, const ApiCall& call);

// The JSON value of "finish_reason".
std::string_view finish_reason_json(const ChoiceOutput& output);

}  // namespace talus
