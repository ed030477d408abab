#include "cli/chat.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/utf8.h"
#include "text/parsers/output_parser.h"

namespace talus {
namespace {

std::atomic<bool> reply_interrupted;

// While one lives, SIGINT sets reply_interrupted.
class InterruptScope {
 public:
  InterruptScope() {
    reply_interrupted = false;
    previous_ = std::signal(SIGINT, [](int) { reply_interrupted = true; });
  }
  ~InterruptScope() { std::signal(SIGINT, previous_); }

 private:
  void (*previous_)(int);
};

// A model's text must not drive the terminal.
void print_piece(std::string text, std::ostream& stream = std::cout) {
  const bool is_terminal = isatty(&stream == &std::cout ? STDOUT_FILENO : STDERR_FILENO) != 0;
  if (is_terminal) std::erase_if(text, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  stream << text << std::flush;
}

// Prints the reply as it comes, with any reasoning that the parser finds on stderr, and returns the answer.
std::string stream_reply(Engine& engine, Request request, OutputParser parser) {
  std::mutex mutex;
  std::condition_variable changed;
  std::string reply;
  std::optional<ChoiceSummary> summary;
  const InterruptScope interrupts;
  const RequestId id = engine.submit(std::move(request), [&](ChoiceOutput&& output) {
    const std::lock_guard lock(mutex);
    reply += output.text;
    summary = std::move(output.finished);
    changed.notify_one();
  });

  size_t printed = 0;
  std::string answer;
  bool in_reasoning = false;
  for (bool finished = false; !finished;) {
    std::unique_lock lock(mutex);
    // A signal handler cannot notify, so the wait is short.
    changed.wait_for(lock, std::chrono::milliseconds(50), [&] { return summary || reply.size() > printed; });
    const std::string piece = reply.substr(std::exchange(printed, reply.size()));
    finished = summary.has_value();
    lock.unlock();
    OutputDelta delta = parser.push(piece);
    if (finished) delta.append(parser.finish());
    in_reasoning |= !delta.reasoning.empty();
    print_piece(delta.reasoning, std::cerr);
    if ((finished || !delta.content.empty()) && std::exchange(in_reasoning, false)) std::cerr << "\n\n";
    print_piece(delta.content);
    answer += delta.content;
    if (reply_interrupted.exchange(false)) engine.abort(id);
  }
  print_piece("\n");
  if (summary->reason == FinishReason::error) throw Error(summary->error);
  return answer;
}

Request chat_request(const ChatConfig& config, const LoadedModel& model, std::string_view prompt) {
  Request request{.prompt = model.tokenizer->encode(prompt, false)};

  const GenerationConfig& defaults = model.generation;
  SamplingSettings& sampling = request.sampling;
  sampling.temperature = config.temperature.value_or(defaults.temperature.value_or(sampling.temperature));
  sampling.top_k = defaults.top_k.value_or(sampling.top_k);
  sampling.top_p = defaults.top_p.value_or(sampling.top_p);
  sampling.min_p = defaults.min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = defaults.repetition_penalty.value_or(sampling.repetition_penalty);
  const auto most = config.max_tokens ? config.max_tokens : defaults.max_new_tokens;
  if (most && *most < model.engine->limits().max_model_len - std::ssize(request.prompt)) request.max_tokens = most;
  return request;
}

// Markers such as <think> are printed as they come. Special tokens would vanish, and leave the reasoning run together
// with the answer, so such replies are parsed.
std::string reply_to(const ChatConfig& config, const LoadedModel& model, const Json& messages) {
  const Json variables = parse_json(config.template_variables);
  const std::string prompt = model.chat_template->render({.messages = messages, .variables = &variables});
  Request request = chat_request(config, model, prompt);
  OutputFormats formats = choose_output_formats("none", "", model.chat_template->source(), model.info.architecture);
  const bool is_parsed = formats.reasoning != ReasoningFormat::think_tags &&
                         ends_reasoning_with_special_token(*model.tokenizer, formats.reasoning);
  if (!is_parsed) formats.reasoning = ReasoningFormat::none;
  request.skip_special_tokens = !is_parsed;
  return stream_reply(*model.engine, std::move(request), OutputParser({.formats = formats, .prompt = prompt}));
}

// The next line that is not blank.
std::optional<std::string> read_message(bool interactive) {
  for (std::string line;;) {
    if (interactive) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return std::nullopt;
    line = std::string(without_byte_order_mark(line));
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
}

}  // namespace

std::span<const Flag<ChatConfig>> chat_flags() {
  using enum FlagKind;
  using C = ChatConfig&;
  using V = const FlagValue&;
  static const Flag<ChatConfig> flags[] = {
      {{"system-prompt", value, "The conversation's system message"}, [](C c, V v) { c.system_prompt = v.text(); }},
      {{"temperature", value, "0 is greedy [the model's]"},
       [](C c, V v) { c.temperature = static_cast<float>(v.number(0, 1e6)); }},
      {{"max-tokens", value, "Most tokens of a reply"}, [](C c, V v) { c.max_tokens = v.integer(1); }},
      {{"default-chat-template-kwargs", json, "Template variables, such as enable_thinking"},
       [](C c, V v) {
         if (!v.object().empty()) c.template_variables = v.text();
       }},
  };
  return flags;
}

void run_chat(const ChatConfig& config, const EngineConfig& engine_config) {
  if (engine_config.skip_tokenizer) fail("a chat needs a tokenizer, and --skip-tokenizer-init is set");
  EngineConfig checked = engine_config;
  checked.check_model = [&name = engine_config.checkpoint.model](const LoadedModel& model) {
    if (!model.tokenizer) fail("a chat needs a tokenizer, and {} has none; name one with --tokenizer", name);
    if (!model.chat_template) fail("{} has no chat template; give one with --chat-template", name);
  };
  const LoadedModel model = load_model(checked);

  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) {
    std::signal(SIGINT, SIG_IGN);  // one that comes just after a reply must not end the conversation
    std::cerr << "Ctrl-C stops a reply, and Ctrl-D quits.\n";
  }
  Json messages = Json::array();
  if (!config.system_prompt.empty()) messages.push_back({{"role", "system"}, {"content", config.system_prompt}});
  while (const auto message = read_message(interactive)) {
    messages.push_back({{"role", "user"}, {"content", *message}});
    try {
      const std::string reply = reply_to(config, model, messages);
      messages.push_back({{"role", "assistant"}, {"content", reply}});
    } catch (const InvalidRequest& error) {
      if (!interactive) throw;
      log_error("{}", error.what());
      messages.erase(messages.size() - 1);
    }
  }
  if (interactive) std::cerr << '\n';
}

}  // namespace talus
