#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace talus::cpu {

// Persistent compute threads. The caller of run() is thread 0; the others spin briefly between runs, then sleep.
class ThreadTeam {
 public:
  explicit ThreadTeam(int size);
  ~ThreadTeam();

  int size() const { return size_; }

  // Runs body(thread) on every thread and waits for all. It must not throw.
  template <class Body>
  void run(const Body& body) {
    run([](const void* context, int thread) { (*static_cast<const Body*>(context))(thread); }, &body);
  }

  // Waits for every thread. Meanwhile calls `errand` for as long as it returns true.
  template <class Errand>
  void barrier(int thread, Errand errand) {
    const uint32_t generation = generation_.load(std::memory_order_relaxed);
    for (auto& claimed : claims_[2 * thread + (generation + 1) % 2].loops) claimed.store(0, std::memory_order_relaxed);
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) == size_ - 1) {
      arrived_.store(0, std::memory_order_relaxed);
      generation_.store(generation + 1, std::memory_order_release);
      if (crowded_) wake_all(generation_);
      return;
    }
    if (crowded_) return sleep_while(generation_, generation);
    for (int spins = 0; generation_.load(std::memory_order_acquire) == generation;) {
      if (!errand()) relax(spins++);
    }
  }

  // Between two barriers the threads may share up to this many loops.
  static constexpr int kLoopsPerStage = 4;

  // The first item of the thread's own share of [0, count).
  int first_item(int count, int thread) const {
    return static_cast<int>((int64_t{count} * thread + size_ - 1) / size_);
  }

  // Calls body(item, last) for the thread's own items, in order, then for what its neighbours have not reached.
  // `last` means that the next item is someone else's.
  template <class Body>
  void share(int loop, int count, int thread, Body body) {
    const uint32_t parity = generation_.load(std::memory_order_relaxed) % 2;
    for (int distance = 0; distance < size_ && distance <= kNeighboursHelped; ++distance) {
      const int owner = (thread + distance) % size_;
      const int first = first_item(count, owner);
      const int end = first_item(count, owner + 1);
      std::atomic<int>& claimed = claims_[2 * owner + parity].loops[loop];
      while (first + claimed.load(std::memory_order_relaxed) < end) {
        const int item = first + claimed.fetch_add(1, std::memory_order_relaxed);
        if (item < end) body(item, item + 1 == end);
      }
    }
  }

 private:
  using Entry = void (*)(const void* context, int thread);
  static constexpr int kNeighboursHelped = 3;

  // For each loop, how many items of one thread's share have been taken. A thread has two of these, used in turn from
  // barrier to barrier, so that one can be cleared while the other is in use.
  struct alignas(128) Claims {
    std::atomic<int> loops[kLoopsPerStage];
  };

  // Tells the core that this thread is waiting; after a while, lets another thread have it.
  static void relax(int spins);
  // For a crowded team; std::atomic::wait yields before it sleeps.
  static void sleep_while(const std::atomic<uint32_t>& word, uint32_t value);
  static void wake_all(const std::atomic<uint32_t>& word);
  void start(Entry entry);
  void run(Entry entry, const void* context);
  void take_part(int thread);
  void serve(int thread);

  int size_;
  // More threads than cores. They sleep at once, since on a busy host each yield would cost whole time slices.
  bool crowded_;
  std::vector<Claims> claims_;
  Entry entry_ = nullptr;  // null tells the threads to leave
  const void* context_ = nullptr;
  alignas(128) std::atomic<uint32_t> runs_ = 0;
  alignas(128) std::atomic<int> arrived_ = 0;
  alignas(128) std::atomic<uint32_t> generation_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace talus::cpu
