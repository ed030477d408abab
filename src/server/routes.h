#pragma once

#include <memory>

#include "dialects/service.h"
#include "server/http.h"

namespace talus {

// The server's HttpHandler.
std::unique_ptr<Reply> route_request(Service& service, HttpRequest request, HttpHeaders& response_headers, Wake wake);

}  // namespace talus
