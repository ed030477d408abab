#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <initializer_list>

#include "base/files.h"
#include "hub/hub_client.h"

namespace talus {
namespace {

// The first of these variables that is set and not empty.
std::string first_variable(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != 0) return value;
  }
  return fallback;
}

std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
  const std::string path = first_variable(names, fallback);
  return path.starts_with("~/") ? first_variable({"HOME"}, "~") + path.substr(1) : path;
}

std::string read_token(const std::filesystem::path& home) {
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const std::filesystem::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (std::error_code unreadable; token.empty() && std::filesystem::exists(file, unreadable)) token = read_file(file);
  // Drops a byte-order mark and line ends, and with them anything that could break out of a header.
  std::erase_if(token, [](unsigned char c) { return c <= ' ' || c >= 0x7f; });
  return token;
}

}  // namespace

HubSettings read_hub_settings() {
  const auto home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  HubSettings settings;
  settings.endpoint = first_variable({"HF_ENDPOINT"}, "https://huggingface.co");
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.token = read_token(home);

  std::string offline = first_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  std::ranges::transform(offline, offline.begin(), [](unsigned char c) { return std::tolower(c); });
  settings.offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true";

  const long seconds = std::strtol(first_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  settings.stall_timeout = std::chrono::seconds(seconds > 0 ? std::min(seconds, 86400L) : 30);
  return settings;
}

}  // namespace talus
