#include "base/installation.h"

#include <dlfcn.h>
#include <link.h>

#include "base/error.h"

namespace talus {
namespace {

// Empty in a program. A library's name may be relative, so it is resolved before its host can change folder.
const std::filesystem::path kOwnLibrary = [] {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(&kOwnLibrary, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  return *object->l_name == '\0' ? std::filesystem::path() : std::filesystem::canonical(object->l_name);
}();

// Still names the running code after an upgrade has replaced its file.
constexpr const char* kOwnProgram = "/proc/self/exe";

}  // namespace

std::optional<std::filesystem::path> find_companion(std::string_view name) {
  const auto beside = (kOwnLibrary.empty() ? std::filesystem::read_symlink(kOwnProgram) : kOwnLibrary).parent_path();
  for (const auto& folder : {beside, beside.parent_path() / "lib", beside.parent_path() / "bin"}) {
    if (is_regular_file(folder / name)) return folder / name;
  }
  return std::nullopt;
}

std::filesystem::path helper_program() {
  if (kOwnLibrary.empty()) return kOwnProgram;
  if (const auto program = find_companion("talus")) return *program;
  fail("the talus program is missing from the installation of {}", kOwnLibrary.string());
}

}  // namespace talus
