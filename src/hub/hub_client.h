#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace talus {

// What Hugging Face's environment variables say.
struct HubSettings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  std::chrono::seconds stall_timeout{};
};

HubSettings read_hub_settings();

struct HubFile {
  std::string name;
  std::string commit;
  std::string etag;  // Git's SHA-1 of the blob, or the SHA-256 of a large file's contents
  uint64_t size = 0;
};

// A failure that may pass if the request is repeated.
class TransientError : public Error {
 public:
  using Error::Error;
};

bool is_hex_digest(std::string_view text, size_t digits);

// Requests to one repository of the hub. Only the endpoint's own origin is sent the token.
class HubClient {
 public:
  // Takes a piece of the file and its offset.
  using Sink = std::function<void(uint64_t, std::string_view)>;

  HubClient(HubSettings settings, std::string repository);

  // Nothing if the revision has no such file.
  std::optional<HubFile> describe(const std::string& revision, const std::string& name);

  // Asks for the file from `offset` on. A server that ignores ranges starts at 0.
  void download(const HubFile& file, uint64_t offset, const Sink& sink);

 private:
  struct Exchange;

  void perform(const std::string& url, Exchange& exchange);
  void follow_redirects(const std::string& revision, Exchange& exchange);
  [[noreturn]] void refuse_status(const Exchange& exchange) const;

  HubSettings settings_;
  std::string repository_;
  std::unique_ptr<void, void (*)(void*)> curl_;  // made on first use, and kept for its connections
};

}  // namespace talus
