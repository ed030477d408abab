#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace talus::test {

std::filesystem::path data_path(std::string_view relative);
std::filesystem::path checkpoint_path(std::string_view name);

// A fresh folder, removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  // Starts as a writable copy of `original`.
  explicit TemporaryFolder(const std::filesystem::path& original);
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

// The message of the exception that `action` throws, or "no error".
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace talus::test
