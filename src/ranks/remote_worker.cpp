#include "ranks/remote_worker.h"

#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>

#include "base/interrupt.h"
#include "ranks/launch.h"
#include "ranks/wire.h"

namespace talus {
namespace {

constexpr std::chrono::seconds kPatienceAtExit{10};

class RemoteWorker final : public Worker {
 public:
  RemoteWorker(const RankOrders& orders, ParallelConfig config)
      : config_(std::move(config)), ranks_(orders.layout.ranks()) {
    ranks_.leader.send(wire::encode(orders));
    for (int replica = 0; replica < orders.layout.data; ++replica) {
      while (!ranks_.leader.readable(static_cast<int>(kInterruptInterval.count()))) InterruptCheck::poll();
      const std::optional<std::string> answer = ranks_.leader.receive();
      if (!answer) fail("a rank ended while loading");
      wire::decode(*answer, limits_);
    }
    limits_.replicas = orders.layout.data;
    limits_.pipeline_stages = orders.layout.pipeline;
    reader_ = std::thread([this] { read_answers(); });
  }

  ~RemoteWorker() override {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    waiting_since_ = Clock::now();
    lock.unlock();
    ranks_.leader.send({});
    reader_.join();
  }

  const WorkerLimits& limits() const override { return limits_; }

  void submit(const StepPlan& plan) override {
    std::unique_lock lock(mutex_);
    if (awaited_++ == 0) waiting_since_ = Clock::now();
    lock.unlock();
    ranks_.leader.send(wire::encode(plan));
  }

  const StepResult& collect() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return failure_ || !answers_.empty(); });
    if (failure_) throw Error(*failure_);
    wire::decode(answers_.front(), result_);
    answers_.pop_front();
    return result_;
  }

  std::optional<std::string> fault() const override {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // On a thread of its own, since the leading rank may be writing an answer while the engine writes a plan, and may die
  // while the engine sleeps.
  void read_answers() {
    constexpr int kCheckEveryMs = 250;
    for (;;) {
      while (!ranks_.leader.readable(kCheckEveryMs)) {
        if (!overdue()) continue;
        kill(ranks_.leader.peer().pid, SIGKILL);  // the launcher then ends the others
        return give_up(fmt::format("a rank has hung: a step took over {:g} s", config_.step_timeout_seconds));
      }
      std::optional<std::string> answer = ranks_.leader.receive();
      if (!answer) return give_up("a rank has died");
      std::unique_lock lock(mutex_);
      answers_.push_back(std::move(*answer));
      --awaited_;
      waiting_since_ = Clock::now();
      lock.unlock();
      changed_.notify_one();
    }
  }

  bool overdue() const {
    const std::lock_guard lock(mutex_);
    const std::chrono::duration<double> waited = Clock::now() - waiting_since_;
    return stopping_ ? waited > kPatienceAtExit : awaited_ > 0 && waited.count() > config_.step_timeout_seconds;
  }

  void give_up(const std::string& reason) {
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    log_error("{}; stopping", reason);
    if (config_.on_failure) config_.on_failure();
    failure_ = reason;
    lock.unlock();
    changed_.notify_one();
  }

  const ParallelConfig config_;
  const RankConnection ranks_;
  WorkerLimits limits_;
  StepResult result_;

  mutable std::mutex mutex_;  // guards the fields below
  std::condition_variable changed_;
  std::deque<std::string> answers_;
  int awaited_ = 0;
  Clock::time_point waiting_since_;
  bool stopping_ = false;
  std::optional<std::string> failure_;

  std::thread reader_;
};

}  // namespace

std::unique_ptr<Worker> make_remote_worker(const CheckpointOptions& checkpoint, const WorkerConfig& worker,
                                           const ParallelConfig& parallel) {
  return std::make_unique<RemoteWorker>(RankOrders{checkpoint, worker, parallel.layout, parallel.log_level}, parallel);
}

}  // namespace talus
