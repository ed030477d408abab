// The only file that includes Asio, which is slow to compile. It uses Asio's readiness waits alone: a write that fits
// the socket's buffer, as a token's does, then costs one system call and no timer.
#include "server/http.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <chrono>
#include <optional>
#include <unordered_set>

#include "base/log.h"
#include "dialects/limits.h"
#include "server/request_reader.h"
#include "server/response_framer.h"

namespace talus {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using TimerClock = std::chrono::steady_clock;

constexpr int kSlowStepThreads = 4;
constexpr size_t kReadBytes = 64 << 10;
static_assert(kReadBytes > kMaxHeaderBytes, "or reading would pause while the reader still waits for more");
constexpr double kLingerSeconds = 5;
constexpr double kAcceptRetrySeconds = 0.05;

TimerClock::duration timer_span(double seconds) {
  constexpr double kYear = 365 * 86400;  // far enough, and far from overflow
  return std::chrono::duration_cast<TimerClock::duration>(std::chrono::duration<double>(std::min(seconds, kYear)));
}

void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

class HttpServer::Loop {
 public:
  explicit Loop(double timeout) : timeout_seconds(timeout) {}

  void accept();
  void await_signal(double drain_seconds);
  void after(double seconds, std::function<void()> task);
  void forget(const std::shared_ptr<Connection>& connection);

  asio::io_context io{1};
  asio::thread_pool slow_steps{kSlowStepThreads};
  tcp::acceptor acceptor{io};
  asio::signal_set signals{io};
  HttpHandler handler;
  const double timeout_seconds;
  bool draining = false;
  size_t open_body_bytes = 0;
  std::vector<char> read_buffer = std::vector<char>(kReadBytes);

 private:
  void close_connections(bool busy_too);

  std::unordered_set<std::shared_ptr<Connection>> connections_;
  TimerClock::time_point next_accept_warning_;
};

// Everything but advance() runs on the loop.
class HttpServer::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Loop& loop, tcp::socket socket) : loop_(loop), socket_(std::move(socket)), deadline_(loop.io) {}

  void start() {
    error_code error;
    socket_.set_option(tcp::no_delay(true), error);
    socket_.non_blocking(true, error);
    await_request();
  }

  bool is_idle() const { return phase_ == Phase::reading && !reader_->has_begun() && input_.empty(); }

  void close() {
    phase_ = Phase::closed;
    error_code ignored;
    socket_.close(ignored);
    deadline_.cancel();
    if (off_loop_) return;  // the slow step still uses the reply, and calls again when it is back
    release_request();
    loop_.forget(shared_from_this());
  }

 private:
  enum class Phase { reading, replying, lingering, closed };

  void set_deadline(TimerClock::time_point when) {
    deadline_.expires_at(when);
    deadline_.async_wait([self = shared_from_this()](error_code error) {
      if (error || self->deadline_.expiry() > TimerClock::now()) return;  // moved after it had fired
      if (self->phase_ != Phase::reading || self->is_idle()) return self->close();
      self->refuse(408, "The request arrived too slowly.");
    });
  }

  void clear_deadline() { deadline_.expires_at(TimerClock::time_point::max()); }
  TimerClock::time_point full_timeout() const { return TimerClock::now() + timer_span(loop_.timeout_seconds); }

  void await_request() {
    phase_ = Phase::reading;
    reader_.emplace();
    set_deadline(full_timeout());
    if (!input_.empty()) asio::post(loop_.io, [self = shared_from_this()] { self->parse(); });
    watch();
  }

  // Reading goes on during a reply, to notice a client that leaves.
  void watch() {
    if (watching_ || phase_ == Phase::closed || input_.size() >= kReadBytes) return;
    watching_ = true;
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](error_code /*error*/) {
      self->watching_ = false;
      self->read();
      self->watch();
    });
  }

  void read() {
    error_code error;
    const size_t count = socket_.read_some(asio::buffer(loop_.read_buffer), error);
    if (error == asio::error::would_block) return;
    if (error) return close();
    if (phase_ == Phase::lingering) return;
    const bool first_bytes = is_idle();
    input_.append(loop_.read_buffer.data(), count);
    parse();
    if (phase_ != Phase::reading || is_idle()) return;
    // Bytes buy time at a fixed rate, so that a trickle cannot hold the connection for ever.
    const auto earned = deadline_.expiry() + timer_span(static_cast<double>(count) / kMinUploadBytesPerSecond);
    set_deadline(first_bytes ? full_timeout() : std::min(earned, full_timeout()));
  }

  void parse() {
    if (phase_ != Phase::reading) return;
    try {
      const RequestReader::Progress progress = reader_->read(input_);
      count_body_bytes();
      if (progress == RequestReader::Progress::invite_body) invite_body();
      if (progress == RequestReader::Progress::done) dispatch();
    } catch (const StatusError& error) {
      refuse(error.status(), error.what());
    }
    watch();
  }

  void count_body_bytes() {
    const size_t added = reader_->body_bytes() - body_bytes_;
    body_bytes_ += added;
    loop_.open_body_bytes += added;
    if (added > 0 && loop_.open_body_bytes > kMaxOpenBodyBytes) {
      throw StatusError(429, "", "The server holds too many large requests. Try again later.");
    }
  }

  void invite_body() {
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    error_code error;
    if (socket_.write_some(asio::const_buffer(kContinue.data(), kContinue.size()), error) != kContinue.size()) close();
  }

  void dispatch() {
    FramingOptions framing = reader_->response_framing();
    framing.keep_alive &= !loop_.draining;
    framer_ = ResponseFramer(framing);
    Wake wake = [&io = loop_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock()) {
          self->woken_ = true;
          self->pump();
        }
      });
    };
    begin_reply(loop_.handler(reader_->take(), framer_.headers(), std::move(wake)));
  }

  void refuse(int status, const std::string& message) {
    framer_ = ResponseFramer({.keep_alive = false});
    begin_reply(error_reply(status, message));
  }

  void begin_reply(std::unique_ptr<Reply> reply) {
    phase_ = Phase::replying;
    reader_.reset();
    clear_deadline();
    reply_ = std::move(reply);
    progress_ = ReplyProgress::more;
    pump();
  }

  // Moves pieces from the reply to the socket until either has to wait.
  void pump() {
    while (phase_ == Phase::replying && !off_loop_ && !blocked_ && flush()) {
      if (failed_) return close();
      if (progress_ == ReplyProgress::done) return end_reply();
      if (progress_ == ReplyProgress::waiting && !woken_) return;
      woken_ = false;
      if (reply_->is_slow()) return advance_off_loop();
      advance();
    }
  }

  void advance() {
    try {
      progress_ = reply_->advance(piece_);
      framer_.frame(piece_, progress_ == ReplyProgress::done, output_);
    } catch (const std::exception& error) {
      log_error("A reply failed: {}", error.what());
      failed_ = true;
    }
  }

  void advance_off_loop() {
    off_loop_ = true;
    asio::post(loop_.slow_steps, [&io = loop_.io, self = shared_from_this()]() mutable {
      if (self->phase_ != Phase::closed) self->advance();
      asio::post(io, [back = std::move(self)] {
        back->off_loop_ = false;
        back->phase_ == Phase::closed ? back->close() : back->pump();
      });
    });
  }

  // Whether everything was written.
  bool flush() {
    error_code error;
    while (!error && written_ < output_.size()) {
      written_ += socket_.write_some(asio::const_buffer(output_.data() + written_, output_.size() - written_), error);
    }
    if (!error) {
      output_.clear();
      written_ = 0;
    } else if (error == asio::error::would_block) {
      await_room();
    } else {
      close();
    }
    return !error;
  }

  void await_room() {
    blocked_ = true;
    set_deadline(full_timeout());
    socket_.async_wait(tcp::socket::wait_write, [self = shared_from_this()](error_code /*error*/) {
      self->blocked_ = false;
      self->clear_deadline();
      self->pump();
    });
  }

  void end_reply() {
    release_request();
    if (framer_.keeps_alive()) return loop_.draining ? close() : await_request();
    // Closing with unread input would reset the connection, and the client might lose the reply.
    phase_ = Phase::lingering;
    input_.clear();
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    set_deadline(TimerClock::now() + timer_span(kLingerSeconds));
    watch();
  }

  void release_request() {
    reply_.reset();
    piece_ = {};
    piece_.body.shrink_to_fit();
    output_.shrink_to_fit();
    input_.shrink_to_fit();
    loop_.open_body_bytes -= std::exchange(body_bytes_, 0);
  }

  Loop& loop_;
  tcp::socket socket_;
  asio::steady_timer deadline_;
  std::atomic<Phase> phase_ = Phase::reading;

  std::string input_;  // read but not yet parsed
  std::optional<RequestReader> reader_;
  size_t body_bytes_ = 0;  // this connection's part of Loop::open_body_bytes
  bool watching_ = false;

  // While off_loop_ is set, these belong to the slow step's thread.
  std::unique_ptr<Reply> reply_;
  ReplyPiece piece_;
  ReplyProgress progress_ = ReplyProgress::more;
  ResponseFramer framer_{{}};
  std::string output_;
  bool failed_ = false;

  size_t written_ = 0;  // of output_
  bool off_loop_ = false;
  bool blocked_ = false;
  bool woken_ = false;
};

void HttpServer::Loop::accept() {
  acceptor.async_accept([this](error_code error, tcp::socket socket) {
    if (draining) return;
    if (!error) {
      (*connections_.insert(std::make_shared<Connection>(*this, std::move(socket))).first)->start();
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

void HttpServer::run(HttpHandler handler, double drain_seconds) {
  loop_->handler = std::move(handler);
  loop_->signals.add(SIGTERM);
  loop_->signals.add(SIGINT);
  loop_->await_signal(drain_seconds);
  loop_->accept();
  loop_->io.run();
  loop_->signals.clear();  // so that one more signal ends a process whose engine will not stop
}

}  // namespace talus
