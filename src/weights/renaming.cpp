#include "weights/renaming.h"

namespace talus {

std::vector<std::string> published_names(const std::string& saved, std::span<const Renaming> renamings) {
  std::vector<std::string> names = {'.' + saved + '.'};
  for (const Renaming& renaming : renamings) {
    if (names.front().find(renaming.saved) == std::string::npos) continue;
    std::vector<std::string> renamed;
    for (const std::string& name : names) {
      const size_t at = name.find(renaming.saved);
      for (const std::string_view piece : renaming.published) {
        renamed.push_back(at == name.npos ? name : std::string(name).replace(at, renaming.saved.size(), piece));
      }
    }
    names = std::move(renamed);
  }
  for (std::string& name : names) name = name.substr(1, name.size() - 2);
  return names;
}

}  // namespace talus
