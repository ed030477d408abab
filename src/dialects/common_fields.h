#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dialects/fields.h"
#include "dialects/generation.h"
#include "dialects/service.h"
#include "engine/request.h"

// The request fields that /v1/completions and /v1/chat/completions share. The engine checks the ranges of most.
namespace talus {

// Everything but the prompt, max_tokens and logprobs. A known field that talus cannot honour is an InvalidRequest.
Request read_sampling(const Service& service, const Fields& fields);

StreamOptions read_stream_options(const Fields& fields);
// A count of alternatives, between 0 and kMaxLogprobs.
std::optional<int> read_logprob_count(const Fields& fields, std::string_view name);
std::optional<int> read_prompt_logprobs(const Fields& fields);
std::string read_request_id(const Fields& fields, const ApiCall& call);

// Where a route finds its prompt and its max_tokens, and what it assumes without them.
struct LengthRules {
  std::string_view prompt_field;
  std::string_view max_tokens_field;
  std::optional<int> default_max_tokens;
  bool add_special_tokens = false;
};

// How a prompt's tokens differ from those of what the client sent.
struct PromptEdges {
  size_t added_before = 0;  // the tokenizer's own, such as BOS, that truncation has left
  size_t added_after = 0;
  bool cuts_text = false;  // truncation took some of the client's too
};

// Tokenizes and truncates a prompt, and sets request.prompt and request.max_tokens so that both fit the context.
PromptEdges set_prompt(const Service& service, const Fields& fields, const LengthRules& rules, RawPrompt prompt,
                       Request& request);

// Refuses, without tokenizing it, a text that cannot fit the context, unless it is within `spare_bytes`.
std::vector<Token> encode_bounded(const Service& service, std::string_view field, std::string_view text,
                                  bool add_special_tokens, size_t spare_bytes, const MemoryAccount& memory);

}  // namespace talus
