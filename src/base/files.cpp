#include "base/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace talus {

std::string read_file(const std::filesystem::path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail("{}: {}", path.string(), std::strerror(errno));
  std::string contents;
  std::error_code has_no_size;  // a pipe, say
  if (const auto size = std::filesystem::file_size(path, has_no_size); !has_no_size) contents.reserve(size);
  char chunk[1 << 16];
  while (const size_t count = std::fread(chunk, 1, sizeof chunk, file.get())) contents.append(chunk, count);
  if (std::ferror(file.get())) fail("{}: {}", path.string(), std::strerror(errno));
  return contents;
}

bool is_plain_relative_path(std::string_view name) {
  const std::string steps = fmt::format("/{}/", name);
  const auto has = [&steps](std::string_view part) { return steps.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f || c == '\\'; });
}

}  // namespace talus
