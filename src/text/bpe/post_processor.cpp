#include "text/bpe/post_processor.h"

#include <utility>

#include "base/error.h"

namespace talus::bpe {

PostProcessor::PostProcessor(const Spec& spec, int vocabulary_size) {
  bool has_template = false;
  for (const Spec& step : spec.steps("processors")) {
    const std::string& type = step["type"].text();
    if (type == "ByteLevel") continue;  // it adjusts only offsets
    if (type != "TemplateProcessing" || std::exchange(has_template, true)) step["type"].unsupported();
    int texts = 0;
    for (const Spec& piece : step["single"].elements()) {
      if (piece["Sequence"]) {
        if (piece["Sequence"]["id"].text() != "A") piece.unsupported();
        ++texts;
        continue;
      }
      const std::string& name = piece["SpecialToken"]["id"].text();
      if (!step["special_tokens"][name]) fail("post_processor does not define {}", quote(name));
      for (const Spec& element : step["special_tokens"][name]["ids"].elements()) {
        const int64_t id = element.integer();
        if (id < 0 || id >= vocabulary_size) fail("post_processor adds the id {}, which no token has", id);
        (texts == 0 ? before : after).push_back(static_cast<Token>(id));
      }
    }
    if (texts != 1) step["single"].unsupported();
  }
}

}  // namespace talus::bpe
