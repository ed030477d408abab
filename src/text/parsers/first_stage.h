#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "text/parsers/harmony.h"
#include "text/parsers/reasoning.h"

namespace talus::parsers {

// Takes the reasoning out of a reply, with the splitter that the model's formats need.
class FirstStage {
 public:
  FirstStage(const OutputFormats& formats, std::string_view prompt) : splitter_(splitter_for(formats, prompt)) {}

  // Adds the reasoning, and Harmony's calls, to `delta`, and returns the text of the answer.
  std::string push(std::string_view text, bool is_last, OutputDelta& delta) {
    return std::visit([&](auto& splitter) { return splitter.push(text, is_last, delta); }, splitter_);
  }

  bool in_reasoning() const {
    return std::visit([](const auto& splitter) { return splitter.in_reasoning(); }, splitter_);
  }

  int call_count() const {
    const auto* harmony = std::get_if<HarmonySplitter>(&splitter_);
    return harmony != nullptr ? harmony->call_count() : 0;
  }

 private:
  using Splitter = std::variant<ReasoningSplitter, HarmonySplitter>;

  static Splitter splitter_for(const OutputFormats& formats, std::string_view prompt) {
    if (formats.reasoning == ReasoningFormat::harmony || formats.tools == ToolFormat::harmony) {
      return HarmonySplitter(formats, prompt);
    }
    return ReasoningSplitter(formats, prompt);
  }

  Splitter splitter_;
};

}  // namespace talus::parsers
