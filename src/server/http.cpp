#include "server/http.h"

#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/signal_set.hpp>
#include <unordered_set>

#include "base/log.h"
#include "server/connection.h"

namespace talus {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr double kAcceptRetrySeconds = 0.05;
constexpr int kAcceptsPerTurn = 64;

void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

// Accepts connections, and closes them at the end.
class HttpServer::Loop : public ConnectionContext {
 public:
  explicit Loop(double timeout) {
    timeout_seconds = timeout;
    on_closed = [this](const std::shared_ptr<Connection>& connection) { forget(connection); };
  }

  void accept();
  void await_signal(double drain_seconds);
  void after(double seconds, std::function<void()> task);

  tcp::acceptor acceptor{io};
  asio::signal_set signals{io};

 private:
  void forget(const std::shared_ptr<Connection>& connection);
  void close_connections(bool busy_too);

  std::unordered_set<std::shared_ptr<Connection>> connections_;
  TimerClock::time_point next_accept_warning_;
};

void HttpServer::Loop::accept() {
  acceptor.async_accept([this](error_code error, tcp::socket socket) {
    if (draining) return;
    if (!error) {
      // A busy loop takes milliseconds to come round, so at one client a turn the last of a burst would wait for long.
      for (int taken = 1; !error; ++taken) {
        (*connections_.insert(std::make_shared<Connection>(*this, std::move(socket))).first)->start();
        if (taken == kAcceptsPerTurn) break;
        socket = acceptor.accept(error);
      }
      return accept();
    }
    // Most likely out of file descriptors. The client stays in the kernel's queue until one is free.
    if (TimerClock::now() >= next_accept_warning_) {
      log_warning("Cannot accept a connection: {}", error.message());
      next_accept_warning_ = TimerClock::now() + std::chrono::minutes(1);
    }
    after(kAcceptRetrySeconds, [this] { accept(); });
  });
}

void HttpServer::Loop::await_signal(double drain_seconds) {
  signals.async_wait([this, drain_seconds](error_code error, int /*signal*/) {
    if (error) return;
    if (std::exchange(draining, true)) return close_connections(true);
    acceptor.close();
    close_connections(false);
    log_info("Shutting down; open requests: {}", connections_.size());
    after(drain_seconds, [this] { close_connections(true); });
    await_signal(drain_seconds);
  });
}

void HttpServer::Loop::after(double seconds, std::function<void()> task) {
  const auto timer = std::make_shared<asio::steady_timer>(io, timer_span(seconds));
  timer->async_wait([timer, due = std::move(task)](error_code /*error*/) { due(); });
}

void HttpServer::Loop::forget(const std::shared_ptr<Connection>& connection) {
  connections_.erase(connection);
  if (draining && connections_.empty()) io.stop();
}

void HttpServer::Loop::close_connections(bool busy_too) {
  for (const auto& connection : std::vector(connections_.begin(), connections_.end())) {
    if (busy_too || connection->is_idle()) connection->close();
  }
  if (connections_.empty()) io.stop();
}

HttpServer::HttpServer(const std::string& host, int port, double timeout_seconds)
    : loop_(std::make_unique<Loop>(timeout_seconds)) {
  if (port < 0 || port > 65535) fail("--port {} is not between 0 and 65535", port);
  raise_open_file_limit();
  try {
    tcp::resolver resolver(loop_->io);
    const auto found = resolver.resolve(host, std::to_string(port), tcp::resolver::passive);
    const auto ipv4 = std::find_if(found.begin(), found.end(), [](auto& e) { return e.endpoint().address().is_v4(); });
    const tcp::endpoint endpoint = *(ipv4 != found.end() ? ipv4 : found.begin());
    loop_->acceptor = tcp::acceptor(loop_->io, endpoint);
    loop_->acceptor.non_blocking(true);
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on {} port {}: {}", host, port, error.code().message());
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const tcp::endpoint endpoint = loop_->acceptor.local_endpoint();
  const std::string address = endpoint.address().to_string();
  return fmt::format("http://{}:{}", endpoint.address().is_v6() ? "[" + address + "]" : address, endpoint.port());
}

void HttpServer::after(double seconds, std::function<void()> task) { loop_->after(seconds, std::move(task)); }

void HttpServer::run(HttpHandler handler, size_t memory_bytes, double drain_seconds) {
  loop_->memory = std::make_shared<MemoryBudget>(memory_bytes);
  loop_->handler = std::move(handler);
  loop_->signals.add(SIGTERM);
  loop_->signals.add(SIGINT);
  loop_->await_signal(drain_seconds);
  loop_->accept();
  loop_->io.run();
  loop_->signals.clear();  // so that one more signal ends a process whose engine will not stop
}

}  // namespace talus
