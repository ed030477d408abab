// Any text either renders or is refused with an Error.

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "text/chat/conversation.h"
#include "text/jinja/template.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // The short names are those that the seeds use.
  static const talus::jinja::Value variables = talus::chat::try_parse_value(R"({
      "messages": [{"role": "user", "content": " héllo\n世界 "},
                   {"role": "assistant", "content": null,
                    "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1.5}}}]}],
      "tools": [{"function": {"name": "f"}}], "add_generation_prompt": true,
      "s": " Hello, 世界\n", "w": "straße ΑΣ\r\nİ", "n": -3, "big": 18446744073709551615, "f": 1e-7, "xs": [3, 1, 2],
      "d": {"z": 1, "a": [true, null, {}], "B": "<é>", "items": 5, "pop": 6},
      "ms": [{"role": "user", "n": 2}, {"role": "tool", "n": 1, "f": {"k": "v"}}]})");
  constexpr int64_t kSteps = 20'000;  // keeps each run short
  try {
    const talus::jinja::Template parsed(std::string_view(reinterpret_cast<const char*>(data), size));
    parsed.render(variables.members(), kSteps);
  } catch (const talus::Error&) {
    return 0;
  }
  return 0;
}
