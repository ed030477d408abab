#include "frontend/loader.h"

#include <chrono>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "ranks/remote_worker.h"
#include "worker/local_worker.h"

namespace talus {
namespace {

// Empty if the draft model has no tokenizer, or there is no draft model.
std::filesystem::path draft_tokenizer_folder(const EngineConfig& config) {
  const auto& speculation = config.worker.speculation;
  if (config.skip_tokenizer || !speculation || speculation->method != DraftMethod::draft_model) return {};
  CheckpointOptions small_files = speculation->draft_model;
  small_files.dummy_weights = true;  // unlike resolve_tokenizer, this lets a hub model lack a tokenizer
  const auto folder = open_checkpoint(small_files).folder;
  return std::filesystem::exists(folder / "tokenizer.json") ? folder : std::filesystem::path();
}

void require_same_vocabulary(const Tokenizer& target, const std::filesystem::path& draft_folder) {
  const Tokenizer draft(draft_folder);
  const std::string file = (draft_folder / "tokenizer.json").string();
  if (draft.size() != target.size()) {
    fail("{}: the draft model's vocabulary has {} tokens and the target's has {}", file, draft.size(), target.size());
  }
  for (Token token = 0; token < target.size(); ++token) {
    if (draft.token_name(token) == target.token_name(token)) continue;
    fail("{}: the draft model's vocabulary differs from the target's: token {} is '{}', not '{}'", file, token,
         draft.token_name(token), target.token_name(token));
  }
}

void load_text(const EngineConfig& config, const std::filesystem::path& draft_folder, LoadedModel& model) {
  if (config.skip_tokenizer) return;
  std::filesystem::path folder = model.folder;
  if (!config.tokenizer.empty()) {
    folder = resolve_tokenizer({.model = config.tokenizer, .download_dir = config.checkpoint.download_dir});
  }
  model.tokenizer_folder = folder;
  model.tokenizer = std::make_shared<const Tokenizer>(folder);
  model.chat_template = load_chat_template(folder, config.chat_template, model.info.architecture);
  if (!draft_folder.empty()) require_same_vocabulary(*model.tokenizer, draft_folder);
}

}  // namespace

std::vector<Token> LoadedModel::eos_tokens() const {
  std::vector<Token> tokens = generation.eos_tokens;
  if (tokenizer && tokenizer->eos_token()) tokens.push_back(*tokenizer->eos_token());
  return tokens;
}

LoadedModel load_model(const EngineConfig& config) {
  const auto start = std::chrono::steady_clock::now();
  Checkpoint checkpoint = open_checkpoint(config.checkpoint);
  check_layout(checkpoint.config->split_sizes(), config.parallel.layout);
  LoadedModel model{.folder = checkpoint.folder, .info = *checkpoint.config, .generation = checkpoint.generation};
  auto text =
      std::async(std::launch::async, load_text, std::cref(config), draft_tokenizer_folder(config), std::ref(model));

  WorkerConfig worker_config = config.worker;
  worker_config.profile |= !config.profile_file.empty();
  std::unique_ptr<Worker> worker = config.parallel.layout.ranks() == 1
                                       ? std::make_unique<LocalWorker>(checkpoint, worker_config)
                                       : make_remote_worker(config.checkpoint, worker_config, config.parallel);
  checkpoint.tensors.reset();
  text.get();

  EngineOptions options{.prefix_caching = config.prefix_caching,
                        .seed = config.seed,
                        .adaptive_drafts = worker_config.speculation && worker_config.speculation->adaptive,
                        .eos_tokens = model.eos_tokens(),
                        .profile_file = config.profile_file};
  model.engine = std::make_unique<Engine>(std::move(worker), model.tokenizer, std::move(options));
  log_info("loaded {} in {:.2f} s", config.checkpoint.model,
           std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return model;
}

}  // namespace talus
