#pragma once

#include <string>

#include "server/http.h"

namespace talus {

struct FramingOptions {
  bool keep_alive = false;
  bool can_chunk = false;  // the client speaks HTTP/1.1
  bool head_only = false;
};

// Turns a reply's pieces into the bytes of one HTTP response. A reply that comes in one piece gets a Content-Length.
class ResponseFramer {
 public:
  explicit ResponseFramer(FramingOptions options) : options_(options) {}

  HttpHeaders& headers() { return headers_; }
  // Moves piece.body to the end of `output`, after the head if that is due.
  void frame(ReplyPiece& piece, bool last, std::string& output);
  // Whether the connection can carry another request after this response.
  bool keeps_alive() const { return options_.keep_alive; }

 private:
  void write_head(const ReplyPiece& piece, bool whole, std::string& output);

  FramingOptions options_;
  HttpHeaders headers_;
  bool head_written_ = false;
  bool chunked_ = false;
};

}  // namespace talus
