#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/parsers/output_parser.h"

namespace talus {

// One way in which a family of models writes tool calls, as the regexes that stand around names and arguments.
struct CallPattern {
  std::string open;
  std::string before_name;
  bool quotes_name = false;  // as a JSON string
  std::string after_name;
  bool has_json_arguments = true;  // which follow `after_name`; otherwise that includes the arguments
  std::string after_arguments;
  std::optional<std::string> between;  // absent if a reply has one call at most
  std::string close;
};

// The output parser reads any text of these as calls. `format` is a model's own.
std::vector<CallPattern> call_patterns(ToolFormat format);

}  // namespace talus
