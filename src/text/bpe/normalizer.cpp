#include "text/bpe/normalizer.h"

#include "text/bpe/nfc.h"
#include "text/bpe/pattern.h"

namespace talus::bpe {

Normalizer::Normalizer(const JsonField& spec) {
  for (const JsonField& step : steps_of(spec, "normalizers")) {
    const std::string& type = step["type"].string();
    if (type == "NFC") {
      steps_.emplace_back(to_nfc);
    } else if (type == "Prepend") {
      steps_.emplace_back([prefix = step["prepend"].string()](std::string_view text) {
        return text.empty() ? std::string() : std::string(prefix).append(text);
      });
    } else if (type == "Replace") {
      steps_.emplace_back([pattern = Pattern(step["pattern"]), to = step["content"].string()](std::string_view text) {
        std::string result;
        pattern.partition(text, [&](Range range, bool is_match) { result += is_match ? to : range.of(text); });
        return result;
      });
    } else {
      unsupported(step["type"]);
    }
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result);
  return result;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != text.npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  result += text;
  return result;
}

}  // namespace talus::bpe
