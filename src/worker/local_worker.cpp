#include "worker/local_worker.h"

#include <algorithm>
#include <chrono>

#include "backends/factory.h"
#include "base/log.h"
#include "worker/memory_plan.h"

namespace talus {
namespace {

std::unique_ptr<Device> open_device(const Checkpoint& checkpoint, const WorkerConfig& config, int ranks) {
  std::unique_ptr<Device> device = make_device(config.device);
  check_weights_fit(checkpoint, *device, config, ranks);
  if (config.profile) device->start_profiling();
  return device;
}

RunnerLimits plan_runner(const ModelConfig& model, const WorkerConfig& config) {
  if (config.speculation) check_draft_method(*config.speculation, model);
  const BatchLimits batch = plan_batches(model, config);
  return {batch, batch.requests * (1 + config.max_draft_length()), config.max_draft_length()};
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

LocalWorker::LocalWorker(Checkpoint& checkpoint, const WorkerConfig& config, const Placement& placement,
                         std::unique_ptr<Device> device)
    : runtime_(std::move(device), config.device.precision, config.graphs, placement),
      runner_limits_(plan_runner(*checkpoint.config, config)),
      target_(runtime_, checkpoint, runner_limits_, placement),
      copier_(runtime_) {
  if (placement.last_stage()) {
    sampler_.emplace(runtime_, target_.model().lm_head(), target_.hidden());
    if (config.speculation)
      drafter_ = make_drafter(*config.speculation, runtime_, {checkpoint, target_, runner_limits_});
  }
  checkpoint.tensors->require_intact();
  runtime_.finish_loading(config.block_size, runner_limits_.batch.sequence_length);
}

LocalWorker::LocalWorker(Checkpoint& checkpoint, const WorkerConfig& config, const Placement& placement)
    : LocalWorker(checkpoint, config, placement, open_device(checkpoint, config, placement.world->size())) {
  log_info("Device: {}", runtime_.device().description());
  const CachePlan cache = plan_cache(runtime_, config, runner_limits_.batch.sequence_length);
  runtime_.start(cache.pages);
  runtime_.device().take_profile();
  limits_ = {.vocab_size = checkpoint.config->vocab_size,
             .max_model_len = cache.max_model_len,
             .max_num_seqs = runner_limits_.batch.requests,
             .max_num_batched_tokens = runner_limits_.batch.tokens,
             .block_size = runtime_.caches().block_size(),
             .num_pages = cache.pages,
             .max_draft_length = config.max_draft_length(),
             .block_lookahead = drafter_ && drafter_->reads_target_hidden() ? 1 : 0,
             .cache_groups = runtime_.caches().groups()};
}

void LocalWorker::submit(const StepPlan& plan) {
  const double start = seconds_now();
  const double kernels_before = runtime_.device().kernel_seconds();
  update_sequences(plan);
  copier_.copy(plan.copies_before);
  result_.sequences.resize(plan.steps.size());
  const bool decode = build_batch(plan);
  // An idle replica whose experts others need takes an empty batch through the same passes as they do.
  const bool runs_batch = !plan.steps.empty() || runtime_.placement().data->size() > 1;
  if (!runs_batch) runtime_.dummy_run(DummyRun::idle);
  const bool replayed = runs_batch && target_.run(decode);
  GraphCounters& graphs = result_.graphs;
  ++(plan.steps.empty() ? graphs.dummy_runs : replayed ? graphs.replays : graphs.eager_steps);
  if (sampler_) accept(sample(decode));
  const double verified = seconds_now();
  if (drafter_ && runs_batch) draft(plan.draft_length, decode);
  result_.target_seconds = verified - start;
  result_.draft_seconds = seconds_now() - verified;
  copier_.copy(plan.copies_after);
  // Reading a GPU's clock waits for it, which an earlier stage may not do until the next one has its plan.
  if (sampler_) result_.kernel_seconds = runtime_.device().kernel_seconds() - kernels_before;
}

void LocalWorker::update_sequences(const StepPlan& plan) {
  for (const SequenceId id : plan.released) sequences_.erase(id);
  for (const SequenceStart& start : plan.started) {
    sequences_.insert_or_assign(start.id, ResidentSequence(start, limits_.cache_groups.size()));
  }
}

bool LocalWorker::build_batch(const StepPlan& plan) {
  const bool every_row = limits_.block_lookahead > 0;
  bool decode = true;
  scheduled_.clear();
  target_.batch().clear();
  for (const SequenceStep& step : plan.steps) {
    ResidentSequence& sequence = sequences_.at(step.id);
    sequence.begin_step(step, limits_.cache_groups);
    if (!sampler_) sequence.tokens.insert(sequence.tokens.end(), step.sampled.begin(), step.sampled.end());
    const bool samples = step.cached + step.count == std::ssize(sequence.tokens);
    const bool scores = sequence.sampling.settings().prompt_logprobs.has_value();
    const int scored = scores ? std::clamp(sequence.prompt_length - 1 - step.cached, 0, step.count) : 0;
    const int known_outputs = every_row || scored > 0 ? step.count : samples ? 1 : 0;
    const int first_hidden_row =
        target_.batch().add({.cached = step.cached,
                             .tokens = std::span(sequence.tokens).subspan(step.cached, step.count),
                             .more_tokens = step.drafts,
                             .tables = sequence.tables,
                             .outputs = known_outputs + static_cast<int>(step.drafts.size()),
                             .state_length = sequence.state_length,
                             .settled_length = sequence.settled_length});
    scheduled_.push_back({&sequence, &step, samples, scored, first_hidden_row, first_hidden_row + known_outputs - 1});
    decode = decode && samples && step.count == 1 && step.cached >= sequence.prompt_length;
  }
  return decode;
}

std::span<const SampleResult> LocalWorker::sample(bool decode) {
  sampler_->begin(decode);
  for (const Scheduled& part : scheduled_) {
    const SequenceSampling& sampling = part.sequence->sampling;
    for (int i = 0; i < part.scored; ++i) {
      sampler_->add(part.first_hidden_row + i, {.top_tokens = *sampling.settings().prompt_logprobs,
                                                .given_token = part.sequence->tokens[part.step->cached + i + 1]});
    }
    const size_t words = part.step->masks.size() / (1 + part.step->drafts.size());
    for (int i = 0; part.samples && i <= std::ssize(part.step->drafts); ++i) {
      const std::span earlier_drafts = std::span(part.step->drafts).first(i);
      sampling.adjustments(earlier_drafts, adjustments_);
      sampler_->add(part.last_known_hidden_row + i, sampling.request(earlier_drafts), adjustments_,
                    std::span(part.step->masks).subspan(i * words, words));
    }
  }
  return sampler_->finish();
}

void LocalWorker::accept(std::span<const SampleResult> sampled) {
  for (size_t index = 0; index < scheduled_.size(); ++index) {
    const Scheduled& part = scheduled_[index];
    ResidentSequence& sequence = *part.sequence;
    const SamplingSettings& settings = sequence.sampling.settings();
    SequenceResult& result = result_.sequences[index];
    result.tokens.clear();
    result.logprobs.clear();
    result.prompt_logprobs.clear();
    result.drafts.clear();
    result.finite = true;

    for (const SampleResult& scored : sampled.first(part.scored)) {
      result.finite &= scored.finite;
      result.prompt_logprobs.push_back(to_logprobs(scored, std::min(*settings.prompt_logprobs, limits_.vocab_size)));
    }
    sampled = sampled.subspan(part.scored);
    if (!part.samples) continue;
    for (const SampleResult& drawn : sampled.first(count_emitted(part.step->drafts, sampled))) {
      result.finite &= drawn.finite;
      result.tokens.push_back(drawn.token);
      if (settings.logprobs)
        result.logprobs.push_back(to_logprobs(drawn, std::min(*settings.logprobs, limits_.vocab_size)));
      sequence.tokens.push_back(drawn.token);
      sequence.sampling.append(drawn.token);
    }
    sampled = sampled.subspan(1 + part.step->drafts.size());
  }
}

void LocalWorker::draft(int draft_length, bool decode) {
  draft_requests_.clear();
  for (size_t index = 0; index < scheduled_.size(); ++index) {
    const Scheduled& part = scheduled_[index];
    const int length = static_cast<int>(part.sequence->tokens.size());
    draft_requests_.push_back({.tokens = part.sequence->tokens,
                               .tables = part.sequence->tables,
                               .cached = part.step->cached,
                               .computed = part.samples ? length - 1 : part.step->cached + part.step->count,
                               .state_length = part.sequence->state_length,
                               .settled_length = part.sequence->settled_length,
                               .first_hidden_row = part.first_hidden_row,
                               .wanted = part.samples ? std::clamp(limits_.max_model_len - length, 0, draft_length) : 0,
                               .drafts = &result_.sequences[index].drafts});
  }
  drafter_->propose(draft_requests_, decode);
}

}  // namespace talus
