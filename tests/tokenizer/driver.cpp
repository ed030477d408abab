// Usage: tokenizer_driver FOLDER. Answers each line of JSON on standard input with one line:
// a text with [ids, ids with special tokens], and a list of ids with [text, text without special tokens].

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer.h"

int main(int argc, char** argv) try {
  if (argc != 2) talus::fail("usage: tokenizer_driver FOLDER");
  std::ios::sync_with_stdio(false);
  const talus::Tokenizer tokenizer(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    const talus::Json request = talus::parse_json(line);
    talus::Json answer = talus::Json::array();
    for (const bool flag : {false, true}) {
      if (request.is_string()) {
        answer.push_back(tokenizer.encode(request.get<std::string>(), flag));
      } else {
        answer.push_back(tokenizer.decode(request.get<std::vector<talus::Token>>(), flag));
      }
    }
    std::cout << answer << '\n';  // throws on invalid UTF-8, which dump_json would hide
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
