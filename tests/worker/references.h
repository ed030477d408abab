#pragma once

#include <algorithm>

#include "worker/serving.h"

// Comparing replies with transformers' outputs, which each test checkpoint has in expected.json.
namespace talus::test {

inline std::vector<std::string> checkpoint_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(checkpoint_path("")))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

inline std::vector<Request> reference_requests(const std::string& name, bool score_prompt) {
  std::vector<Request> all;
  for (const Json& test : expected_cases(name)) {
    all.push_back(greedy_request(test.at("prompt"), static_cast<int>(test.at("greedy").size())));
    if (score_prompt) all.back().sampling.prompt_logprobs = 0;
  }
  return all;
}

// Sorted, over all the prompts' tokens.
inline std::vector<double> prompt_errors(const std::string& name, const std::vector<Reply>& replies) {
  const Json cases = expected_cases(name);
  std::vector<double> errors;
  for (size_t i = 0; i < cases.size(); ++i) {
    const Json& expected = cases[i].at("prompt_logprobs");
    for (size_t token = 1; token < expected.size(); ++token) {
      errors.push_back(std::abs(replies[i].prompt_logprobs.at(token - 1) - expected[token].get<double>()));
    }
  }
  std::ranges::sort(errors);
  return errors;
}

}  // namespace talus::test
