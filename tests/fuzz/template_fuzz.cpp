// Any text either renders or is refused with an Error.

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "text/chat/conversation.h"
#include "text/jinja/template.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const talus::jinja::Value variables = talus::chat::try_parse_value(R"({
      "messages": [{"role": "user", "content": " héllo\n世界 "},
                   {"role": "assistant", "content": null,
                    "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1.5}}}]}],
      "tools": [{"function": {"name": "f"}}], "add_generation_prompt": true, "s": "a,b", "n": -3, "xs": [2, 1]})");
  constexpr int64_t kSteps = 20'000;  // keeps each run short
  try {
    const talus::jinja::Template parsed(std::string_view(reinterpret_cast<const char*>(data), size));
    parsed.render(variables.members(), kSteps);
  } catch (const talus::Error&) {
    return 0;
  }
  return 0;
}
