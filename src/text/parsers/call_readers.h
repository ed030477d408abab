#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/parsers/argument_types.h"
#include "text/parsers/call_syntax.h"
#include "text/parsers/cursor.h"
#include "text/parsers/output_parser.h"

namespace talus::parsers {

// The text of an answer going in, and its content and calls coming out.
// A call that has begun cannot be taken back, so it begins only once its name and the start of its arguments are read.
struct CallStream {
  Cursor input;
  OutputDelta output;
  int call_count = 0;

  // Both drop what the input holds, since the call accounts for it.
  void begin_call(std::string name);
  void add_arguments(std::string_view json);
};

enum class Progress { advanced, waiting, done, malformed };

// The outcome of a Cursor::match that found no marker.
inline Progress stalled(int match) { return match == Cursor::kWait ? Progress::waiting : Progress::malformed; }

// Reads one call, from after its call_open. It never waits once the input has ended.
class CallReader {
 public:
  virtual ~CallReader() = default;
  virtual Progress step(CallStream& stream) = 0;
};

std::unique_ptr<CallReader> read_json_object_call(const CallSyntax& syntax);
// For name_then_json and name_then_tags. `schemas` outlives the reader, here and below.
std::unique_ptr<CallReader> read_named_call(const CallSyntax& syntax, const ToolSchemas& schemas);
std::unique_ptr<CallReader> read_gemma_call(const CallSyntax& syntax, const ToolSchemas& schemas);
std::unique_ptr<CallReader> read_element_call(const CallSyntax& syntax, const ToolSchemas& schemas);
std::unique_ptr<CallReader> read_mistral_calls(const CallSyntax& syntax);
std::unique_ptr<CallReader> read_python_calls(const CallSyntax& syntax);

// Finds the end of one JSON value without checking it, so that arguments stream as the model wrote them.
class JsonExtent {
 public:
  // Appends what it reads of the value to `text`.
  Progress read(Cursor& input, std::string& text);

 private:
  size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace talus::parsers
