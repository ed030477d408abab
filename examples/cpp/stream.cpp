// Prints a model's answer as it is generated. Usage: stream MODEL QUESTION
#include <talus/talus.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: stream MODEL QUESTION");
  const talus::LLM llm(argv[1], {{"log-level", "warning"}});
  const talus::Prompt prompt{llm.encode_chat({{"user", argv[2]}}), {.temperature = 0, .max_tokens = 64}};
  talus::Generation generation = llm.stream({prompt});
  while (const auto output = generation.next()) std::cout << output->text << std::flush;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
