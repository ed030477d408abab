#include "grammar/compiler.h"

#include "base/error.h"
#include "base/log.h"
#include "grammar/compiler_process.h"
#include "grammar/wire.h"

namespace talus {
namespace {

// More than one, so that a slow grammar does not hold up the quick ones.
constexpr size_t kMaxCompilerThreads = 4;

}  // namespace

struct GrammarCompiler::Job {
  std::string key;  // the packed spec
  std::list<std::function<void()>> waiters;
  std::shared_ptr<const Grammar> grammar;
  std::exception_ptr error;
  std::stop_source unwanted;
  size_t bytes = 0;
  std::list<Job*>::iterator place;  // in cached_, once there is a grammar
};

GrammarCompiler::Ticket::Ticket(GrammarCompiler& compiler, const GrammarSpec& spec, std::function<void()> on_ready)
    : compiler_(compiler) {
  std::string key = pack_spec(spec);
  const std::lock_guard lock(compiler_.mutex_);
  job_ = compiler_.find_or_queue(std::move(key));
  is_first_ = job_->waiters.empty() && !job_->grammar;
  waiter_ = job_->waiters.insert(job_->waiters.end(), std::move(on_ready));
}

GrammarCompiler::Ticket::~Ticket() {
  const std::lock_guard lock(compiler_.mutex_);
  job_->waiters.erase(waiter_);
  if (!job_->waiters.empty() || job_->grammar || job_->error) return;
  std::erase(compiler_.queue_, job_);
  compiler_.jobs_.erase(job_->key);
  job_->unwanted.request_stop();
}

size_t GrammarCompiler::Ticket::added_bytes() const { return is_first_ ? job_->bytes : 0; }

std::shared_ptr<const Grammar> GrammarCompiler::Ticket::get() const {
  const std::lock_guard lock(compiler_.mutex_);
  if (job_->error) std::rethrow_exception(job_->error);
  return job_->grammar;
}

GrammarCompiler::GrammarCompiler(std::shared_ptr<const Tokenizer> tokenizer, int vocab_size,
                                 std::vector<Token> eos_tokens, OutputFormats formats)
    : tokenizer_(std::move(tokenizer)),
      vocab_size_(vocab_size),
      eos_tokens_(std::move(eos_tokens)),
      formats_(formats) {}

std::shared_ptr<GrammarCompiler::Job> GrammarCompiler::find_or_queue(std::string key) {
  trim_cache();
  if (const auto found = jobs_.find(key); found != jobs_.end()) {
    if (found->second->grammar) cached_.splice(cached_.end(), cached_, found->second->place);
    return found->second;
  }
  if (threads_.size() < std::min(busy_threads_ + queue_.size() + 1, kMaxCompilerThreads)) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
  auto job = std::make_shared<Job>();
  job->key = std::move(key);
  jobs_.emplace(job->key, job);
  queue_.push_back(job);
  job_queued_.notify_one();
  return job;
}

void GrammarCompiler::work(const std::stop_token& stop) {
  CompilerProcess process;
  std::unique_lock lock(mutex_);
  while (job_queued_.wait(lock, stop, [&] { return !queue_.empty(); })) {
    const std::shared_ptr<Job> job = std::move(queue_.front());
    queue_.pop_front();
    ++busy_threads_;
    lock.unlock();

    std::shared_ptr<const Grammar> grammar;
    std::exception_ptr error;
    try {
      grammar = std::make_shared<const Grammar>(process.compile(vocabulary(), job->key, job->unwanted.get_token()));
      job->bytes = job->key.size() + grammar->bytes();
      log_line(LogLevel::debug, "Compiled a grammar of " + format_bytes(job->bytes));
    } catch (const std::exception&) {
      error = std::current_exception();
    }

    lock.lock();
    --busy_threads_;
    if (job->unwanted.stop_requested()) continue;
    job->grammar = std::move(grammar);
    job->error = std::move(error);
    settle(*job);
  }
}

const std::shared_ptr<const GrammarVocabulary>& GrammarCompiler::vocabulary() {
  std::call_once(vocabulary_built_, [&] {
    vocabulary_ = std::make_shared<const GrammarVocabulary>(tokenizer_, vocab_size_, eos_tokens_, formats_);
  });
  return vocabulary_;
}

void GrammarCompiler::settle(Job& job) {
  for (const auto& on_ready : job.waiters) on_ready();
  if (job.error) {
    jobs_.erase(job.key);
    return;
  }
  job.place = cached_.insert(cached_.end(), &job);
  trim_cache();
}

// Grammars grow while they are used, so their sizes are added up afresh.
void GrammarCompiler::trim_cache() {
  size_t bytes = 0;
  for (auto place = cached_.end(); place != cached_.begin();) {
    const Job& job = **--place;
    const size_t own = job.key.size() + job.grammar->bytes();
    if (bytes + own <= kGrammarCacheBytes) {
      bytes += own;
    } else {
      place = cached_.erase(place);
      jobs_.erase(jobs_.find(job.key));
    }
  }
}

}  // namespace talus
