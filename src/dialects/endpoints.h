#pragma once

#include <memory>

#include "dialects/generation.h"
#include "dialects/reply.h"
#include "dialects/service.h"

// The routes that are too slow for the event loop. They know nothing of HTTP, and throw InvalidRequest.
namespace talus {

std::unique_ptr<Reply> create_completion(Service& service, const ApiCall& call);
std::unique_ptr<Reply> create_chat_completion(Service& service, const ApiCall& call);
std::unique_ptr<Reply> tokenize_text(Service& service, const ApiCall& call);
std::unique_ptr<Reply> detokenize_ids(Service& service, const ApiCall& call);
std::unique_ptr<Reply> describe_tokenizer(Service& service, const ApiCall& call);

}  // namespace talus
