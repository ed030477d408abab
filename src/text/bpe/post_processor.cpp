#include "text/bpe/post_processor.h"

#include <climits>
#include <utility>

#include "base/error.h"

namespace talus::bpe {

PostProcessor::PostProcessor(const JsonField& spec, int vocabulary_size) {
  bool has_template = false;
  for (const JsonField& step : steps_of(spec, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;  // it adjusts only offsets
    if (type != "TemplateProcessing" || std::exchange(has_template, true)) unsupported(step["type"]);
    int texts = 0;
    for (const JsonField& piece : step["single"].items()) {
      if (piece["Sequence"].has_value()) {
        if (piece["Sequence"]["id"].string() != "A") unsupported(piece);
        ++texts;
        continue;
      }
      const std::string& name = piece["SpecialToken"]["id"].string();
      if (!step["special_tokens"][name].has_value()) fail("post_processor does not define {}", quote(name));
      for (const JsonField& element : step["special_tokens"][name]["ids"].items()) {
        const Token id = element.integer(0, INT_MAX);
        if (id >= vocabulary_size) fail("post_processor adds the id {}, which no token has", id);
        (texts == 0 ? before : after).push_back(id);
      }
    }
    if (texts != 1) unsupported(step["single"]);
  }
}

}  // namespace talus::bpe
