// The only file that includes Beast, which is slow to compile.
#include "server/request_reader.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cctype>

#include "base/log.h"
#include "dialects/limits.h"

namespace talus {

namespace http = boost::beast::http;

class RequestReader::Parser : public http::request_parser<http::string_body> {};

RequestReader::RequestReader() : parser_(std::make_unique<Parser>()) {
  parser_->header_limit(kMaxHeaderBytes);
  parser_->body_limit(kMaxBodyBytes);
}

RequestReader::~RequestReader() = default;

RequestReader::Progress RequestReader::read(std::string& input) {
  const bool had_header = parser_->is_header_done();
  boost::system::error_code error;
  size_t used = 0;
  while (!error && !parser_->is_done() && used < input.size()) {
    used += parser_->put(boost::asio::const_buffer(input.data() + used, input.size() - used), error);
  }
  input.erase(0, used);

  if (error == http::error::body_limit) {
    throw StatusError(413, "", fmt::format("The request body is larger than {}.", format_bytes(kMaxBodyBytes)));
  }
  // Beast puts no limit on a chunk's extensions or on trailers.
  if (error == http::error::header_limit || (error == http::error::need_more && input.size() > kMaxHeaderBytes)) {
    throw StatusError(431, "", fmt::format("The request headers are larger than {}.", format_bytes(kMaxHeaderBytes)));
  }
  if (error && error != http::error::need_more) {
    throw StatusError(400, "", fmt::format("The request is not valid HTTP: {}.", error.message()));
  }
  if (parser_->is_done()) return Progress::done;
  const bool asks = !had_header && parser_->is_header_done() &&
                    boost::beast::iequals(parser_->get()[http::field::expect], "100-continue");
  return asks ? Progress::invite_body : Progress::waiting;
}

bool RequestReader::has_begun() const { return parser_->got_some(); }

size_t RequestReader::body_bytes() const { return parser_->get().body().size(); }

FramingOptions RequestReader::response_framing() const {
  return {.keep_alive = parser_->keep_alive(),
          .can_chunk = parser_->get().version() >= 11,
          .head_only = parser_->get().method() == http::verb::head};
}

HttpRequest RequestReader::take() {
  http::request<http::string_body> message = parser_->release();
  const std::string_view target = message.target();
  HttpRequest request{.method = message.method() == http::verb::head ? "GET" : std::string(message.method_string()),
                      .path = std::string(target.substr(0, target.find('?'))),
                      .body = std::move(message.body())};
  for (const auto& field : message) {
    std::string name(field.name_string());
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    request.headers.emplace_back(std::move(name), std::string(field.value()));
  }
  return request;
}

}  // namespace talus
