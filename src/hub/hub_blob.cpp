#include "hub/hub_blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <thread>
#include <vector>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"

namespace talus {
namespace {

constexpr int kMaxFruitlessAttempts = 3;
constexpr std::chrono::milliseconds kRetryPause{500};
constexpr uint64_t kAnnouncedBytes = 16 << 20;

// A file open for reading and writing, created if need be.
class CacheFile {
 public:
  explicit CacheFile(std::filesystem::path path) : path_(std::move(path)) {
    std::filesystem::create_directories(path_.parent_path());
    descriptor_ = checked(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
  }
  ~CacheFile() { close(descriptor_); }
  CacheFile(const CacheFile&) = delete;
  CacheFile& operator=(const CacheFile&) = delete;

  uint64_t size() const { return checked(lseek(descriptor_, 0, SEEK_END)); }
  void clear() { checked(ftruncate(descriptor_, 0)); }

  // Held until the file is closed. As in huggingface_hub, a file system without locks is no obstacle.
  void lock() {
    const auto is_taken = [&] { return flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; };
    if (is_taken()) log_info("Waiting for another download, which holds {}", path_.string());
    for (; is_taken(); InterruptCheck::poll()) std::this_thread::sleep_for(kInterruptInterval);
  }

  void write(uint64_t offset, std::string_view bytes) {
    for (size_t done = 0; done < bytes.size();) {
      done += checked(pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done)));
    }
  }

  std::string hex_digest(const EVP_MD* algorithm, std::string_view prefix) const {
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    if (!context || EVP_DigestInit(context.get(), algorithm) != 1) fail("OpenSSL cannot hash {}", path_.string());
    EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
    std::vector<char> piece(1 << 20);
    off_t offset = 0;
    while (const ssize_t count = checked(pread(descriptor_, piece.data(), piece.size(), offset))) {
      EVP_DigestUpdate(context.get(), piece.data(), count);
      offset += count;
    }
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned length = 0;
    EVP_DigestFinal(context.get(), digest.data(), &length);
    std::string hex;
    for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
    return hex;
  }

  void publish_as(const std::filesystem::path& name) {
    checked(fsync(descriptor_));
    std::filesystem::rename(path_, name);
  }

 private:
  template <class Result>
  Result checked(Result result) const {
    if (result < 0) fail("{}: {}", path_.string(), std::strerror(errno));
    return result;
  }

  std::filesystem::path path_;
  int descriptor_;
};

bool holds_exactly(const CacheFile& part, const HubFile& file) {
  if (part.size() != file.size) return false;
  if (is_hex_digest(file.etag, 64)) return part.hex_digest(EVP_sha256(), "") == file.etag;
  return part.hex_digest(EVP_sha1(), fmt::format("blob {}", file.size) + '\0') == file.etag;
}

void download_remainder(HubClient& client, const HubFile& file, CacheFile& part) {
  uint64_t held = part.size();
  Progress progress("Downloading " + file.name, file.size);
  progress.advance(held);
  const HubClient::Sink sink = [&](uint64_t offset, std::string_view bytes) {
    const uint64_t end = offset + bytes.size();
    if (end > file.size) fail("{}: the hub sent more than the {} bytes that it announced", file.name, file.size);
    part.write(offset, bytes);
    if (end <= held) return;
    progress.advance(end - held);
    held = end;
  };
  for (int fruitless = 0; held < file.size; std::this_thread::sleep_for(fruitless * kRetryPause)) {
    const uint64_t before = held;
    try {
      client.download(file, held, sink);
      if (held < file.size) throw TransientError(fmt::format("{}: the download ended after {} bytes", file.name, held));
    } catch (const TransientError&) {
      fruitless = held > before ? 0 : fruitless + 1;
      if (fruitless == kMaxFruitlessAttempts) throw;
    }
  }
}

}  // namespace

void download_blob(HubClient& client, const HubFile& file, const std::filesystem::path& blob,
                   const std::filesystem::path& lock) {
  CacheFile lock_file(lock);
  lock_file.lock();
  if (std::filesystem::exists(blob)) return;

  CacheFile part(blob.string() + ".incomplete");
  if (file.size >= kAnnouncedBytes) log_info("Downloading {} ({})", file.name, format_bytes(file.size));
  // What an earlier run left may be the damaged part, so a resumed download gets a second try from the start.
  for (int tries = part.size() > 0 ? 2 : 1; tries > 0; --tries) {
    download_remainder(client, file, part);
    if (holds_exactly(part, file)) return part.publish_as(blob);
    part.clear();
  }
  fail("{}: the download does not match the hub's hash {}", file.name, file.etag);
}

}  // namespace talus
