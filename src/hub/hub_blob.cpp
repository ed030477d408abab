#include "hub/hub_blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <thread>
#include <vector>

#include "base/files.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"

namespace talus {
namespace {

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

std::string hex_digest(const std::filesystem::path& path, const EVP_MD* algorithm, std::string_view prefix = "") {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit(context.get(), algorithm) != 1) fail("OpenSSL cannot hash {}", path.string());
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  std::ifstream file(path, std::ios::binary);
  for (std::vector<char> piece(64 << 10); file;) {
    EVP_DigestUpdate(context.get(), piece.data(), file.read(piece.data(), std::ssize(piece)).gcount());
  }
  if (!file.eof()) fail("{}: {}", path.string(), std::strerror(errno));
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal(context.get(), digest.data(), &length);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex;
}

// The hub's etags are SHA-256, or Git's SHA-1 of a blob. A mirror may give a plain SHA-1, or something that cannot be
// checked: even 32 digits are not always an MD5.
bool contradicts_etag(const std::filesystem::path& path, const std::string& etag) {
  if (is_hex_digest(etag, 64)) return hex_digest(path, EVP_sha256()) != etag;
  return is_hex_digest(etag, 40) &&
         hex_digest(path, EVP_sha1(), fmt::format("blob {}", file_size(path)) + '\0') != etag &&
         hex_digest(path, EVP_sha1()) != etag;
}

std::filesystem::path unfinished(const std::filesystem::path& blob) { return blob.string() + ".incomplete"; }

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
  for (Retries retries; held < file.size;) {
    const uint64_t before = held;
    try {
      client.download(file, held, sink);
      if (held == file.size) return;
      throw TransientError(fmt::format("{}: the download ended after {} bytes", file.name, held),
                           TransientError::Cause::connection);
    } catch (const TransientError& error) {
      if (held > before) {
        retries = {};
      } else {
        retries.wait_after(error);
      }
    }
  }
}

}  // namespace

void download_blob(HubClient& client, const HubFile& file, const std::filesystem::path& blob,
                   const std::filesystem::path& lock) {
  CacheFile lock_file(lock);
  lock_file.lock();
  if (exists(blob) && file_size(blob) >= file.size) return;
  if (exists(blob)) std::filesystem::rename(blob, unfinished(blob));

  CacheFile part(unfinished(blob));
  if (file.size >= kAnnouncedBytes) log_info("Downloading {} ({})", file.name, format_bytes(file.size));
  // What an earlier run left may be the damaged part, so a resumed download gets a second try from the start.
  for (int tries = part.size() > 0 ? 2 : 1; tries > 0; --tries) {
    download_remainder(client, file, part);
    if (part.size() == file.size && !contradicts_etag(unfinished(blob), file.etag)) return part.publish_as(blob);
    part.clear();
  }
  fail("{}: the download does not match the hub's hash {}", file.name, file.etag);
}

uint64_t bytes_to_download(const HubFile& file, const std::filesystem::path& blob) {
  const std::filesystem::path held = exists(blob) ? blob : unfinished(blob);
  std::error_code absent;
  const uint64_t size = file_size(held, absent);
  return file.size - (absent ? 0 : std::min(size, file.size));
}

bool differs_from_blob_name(const std::filesystem::path& link) {
  return is_symlink(link) && contradicts_etag(link, read_symlink(link).filename());
}

bool is_cut_off(HubClient& client, const HubFile& file, const std::filesystem::path& copy) {
  if (file_size(copy) >= file.size) return false;
  if (copy.extension() == ".safetensors") return true;  // asked only about weights that cannot be read
  const std::string held = read_file(copy);
  bool same = true;
  client.download(file, 0, [&](uint64_t offset, std::string_view bytes) {
    if (offset < held.size()) same = same && bytes.starts_with(std::string_view(held).substr(offset, bytes.size()));
  });
  return same;
}

}  // namespace talus
