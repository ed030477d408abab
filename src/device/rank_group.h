#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace talus {

// Some ranks of a job, and transfers of host memory between them. One thread at a time uses any group.
// This base moves nothing: it serves a rank that is alone, or one whose work is only being measured.
class RankGroup {
 public:
  RankGroup(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~RankGroup() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Transfers between two ranks match in the order of their starts. A rank may be its own peer.
  virtual void start_send(int /*peer*/, std::span<const std::byte> /*bytes*/) {}
  virtual void start_receive(int /*peer*/, std::span<std::byte> /*bytes*/) {}
  virtual void finish_transfers() {}

  // Every rank's value, in rank order. Valid until the next call with this type.
  template <class T>
  std::span<const T> all_gather(const T& own) {
    thread_local std::vector<T> all;
    all.assign(size_, own);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      start_receive(peer, std::as_writable_bytes(std::span(&all[peer], 1)));
      start_send(peer, std::as_bytes(std::span(&own, 1)));
    }
    finish_transfers();
    return all;
  }

 private:
  int rank_;
  int size_;
};

}  // namespace talus
