#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace talus {

// transformers may save a tensor under its own name for it, and may have joined several. This leads back to the
// publisher's names. A tensor's name is matched with a dot added at each end.
struct Renaming {
  std::string_view saved;  // a piece of the name, which no published name has
  // What takes its place. With several, the tensor is cut into as many equal parts along its first axis.
  std::vector<std::string_view> published;
};

// The name of each part of the tensor, after every renaming in turn.
std::vector<std::string> published_names(const std::string& saved, std::span<const Renaming> renamings);

}  // namespace talus
