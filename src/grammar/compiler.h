#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/token.h"
#include "grammar/grammar.h"

namespace talus {

class Tokenizer;
struct GrammarVocabulary;

// Compiles grammars in the background, and keeps the most recently used. It costs nothing until the first request.
// Any thread may call it. See also compiler_main.h.
class GrammarCompiler {
  struct Job;

 public:
  // A claim on one grammar. It must not outlive the compiler, which stops a job that nobody waits for.
  class Ticket {
   public:
    // `on_ready` is called on another thread, and only if get() would have returned null. It must not use the ticket.
    Ticket(GrammarCompiler& compiler, const GrammarSpec& spec, std::function<void()> on_ready);
    Ticket(const Ticket&) = delete;
    ~Ticket();

    // Null until it is compiled. Throws InvalidRequest, with no field, if the spec is bad.
    std::shared_ptr<const Grammar> get() const;
    // Once it is compiled: the grammar's memory if this ticket was the first to ask for it, and otherwise 0.
    size_t added_bytes() const;

   private:
    GrammarCompiler& compiler_;
    std::shared_ptr<Job> job_;
    std::list<std::function<void()>>::iterator waiter_;
    bool is_first_ = false;
  };

  // `vocab_size` counts the model's output rows, which may be more or fewer than the tokenizer's entries.
  GrammarCompiler(std::shared_ptr<const Tokenizer> tokenizer, int vocab_size, std::vector<Token> eos_tokens,
                  OutputFormats formats);

 private:
  std::shared_ptr<Job> find_or_queue(std::string key);
  void work(const std::stop_token& stop);
  const std::shared_ptr<const GrammarVocabulary>& vocabulary();
  void settle(Job& job);
  void trim_cache();

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const int vocab_size_;
  const std::vector<Token> eos_tokens_;
  const OutputFormats formats_;
  std::once_flag vocabulary_built_;
  std::shared_ptr<const GrammarVocabulary> vocabulary_;

  std::mutex mutex_;  // guards the jobs and the fields below
  std::condition_variable_any job_queued_;
  std::unordered_map<std::string_view, std::shared_ptr<Job>> jobs_;  // unfinished or cached, by Job::key
  std::deque<std::shared_ptr<Job>> queue_;
  std::list<Job*> cached_;  // least recently used first
  size_t busy_threads_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace talus
