#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

namespace talus {

constexpr std::string_view kJsonType = "application/json";

enum class ReplyProgress { waiting, more, done };

struct ReplyPiece {
  // Both are final once content_type is set, which happens no later than the first byte of the body.
  int status = 200;
  std::string_view content_type;
  std::string body;
};

// Asks for another call to Reply::advance. Any thread may call it.
using Wake = std::function<void()>;

// Yields a response in pieces, as fast as the client takes them. One thread at a time calls it.
// Destroying it abandons whatever work remains.
class Reply {
 public:
  virtual ~Reply() = default;

  // Whether the next advance() may take long enough to hold up other connections.
  virtual bool is_slow() const = 0;
  // Appends to piece.body. After ReplyProgress::waiting, the reply calls its Wake once it has more.
  virtual ReplyProgress advance(ReplyPiece& piece) = 0;
};

// A refusal with an HTTP status other than InvalidRequest's 400.
class StatusError : public InvalidRequest {
 public:
  StatusError(int status, std::string parameter, const std::string& message)
      : InvalidRequest(std::move(parameter), message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

// OpenAI's error object.
std::string error_json(int status, std::string_view message, std::string_view parameter = {});

// `content_type` must outlive the reply.
std::unique_ptr<Reply> fixed_reply(std::string body, std::string_view content_type = kJsonType, int status = 200);
std::unique_ptr<Reply> error_reply(int status, std::string_view message, std::string_view parameter = {});
// Runs `make` as a slow first step. What it throws, or its reply throws before it has a status, becomes an error reply.
std::unique_ptr<Reply> deferred_reply(std::function<std::unique_ptr<Reply>()> make);

}  // namespace talus
