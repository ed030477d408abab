#include "worker/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace talus {
namespace {

constexpr int64_t kMostCacheSlots = 1 << 30;  // slot numbers are 32-bit

size_t memory_budget(const Device& device, const WorkerConfig& config) {
  return static_cast<size_t>(static_cast<double>(device.total_memory()) * config.memory_utilization);
}

std::string describe_budget(const Device& device, const WorkerConfig& config) {
  return fmt::format("{} (--gpu-memory-utilization {} of {} available)", format_bytes(memory_budget(device, config)),
                     config.memory_utilization, format_bytes(device.total_memory()));
}

}  // namespace

BatchLimits plan_batches(const ModelConfig& model, const WorkerConfig& config) {
  if (config.max_model_len > model.max_positions) {
    fail("--max-model-len {} is beyond the {} positions that the model's config allows", *config.max_model_len,
         model.max_positions);
  }
  return {.requests = std::min(config.max_num_seqs, config.max_num_batched_tokens),
          .tokens = config.max_num_batched_tokens,
          .sequence_length = config.max_model_len.value_or(model.max_positions),
          .block_size = config.block_size};
}

void check_weights_fit(const Checkpoint& checkpoint, const Device& device, const WorkerConfig& config, int ranks) {
  // The files may hold tensors that are never loaded, such as an MTP layer.
  constexpr double kLeastShareLoaded = 0.9;
  const size_t stored = checkpoint.tensors->stored_bytes() / ranks;
  if (config.device.quantization == Quantization::none && kLeastShareLoaded * stored > memory_budget(device, config)) {
    fail("the weights take {}, but the memory budget is {}; try --quantization int8 or int4", format_bytes(stored),
         describe_budget(device, config));
  }
}

MemoryUse measure_memory(Runtime& runtime, const WorkerConfig& config) {
  const Device& device = runtime.device();
  const size_t weights = device.loaded_bytes();
  const size_t working = runtime.measure_working_memory();
  const size_t budget = memory_budget(device, config);
  const size_t room = budget - std::min(budget, weights + working);
  const int64_t slots = std::min<int64_t>(room / runtime.caches().tile_stride() * kTileSlots, kMostCacheSlots);
  return {weights, working, room, static_cast<int>(slots / config.block_size)};
}

CachePlan plan_cache(Runtime& runtime, const WorkerConfig& config, int longest_sequence) {
  const Device& device = runtime.device();
  const auto [weights, working, room, fitting_blocks] = measure_memory(runtime, config);
  if (fitting_blocks == 0) {
    fail(
        "weights of {} and a workspace of {} leave no room for the KV cache in {}; lower --max-num-batched-tokens, "
        "raise --gpu-memory-utilization or try --quantization",
        format_bytes(weights), format_bytes(working), describe_budget(device, config));
  }

  const int blocks =
      config.num_pages.value_or(std::ranges::min(runtime.placement().world->all_gather(fitting_blocks)));
  const int64_t tokens = int64_t{blocks} * config.block_size;
  if (blocks > fitting_blocks) {
    fail("--num-gpu-blocks-override {} needs {}, but only {} blocks fit in the {} left of {}", blocks,
         format_bytes(runtime.cache_bytes(tokens)), fitting_blocks, format_bytes(room),
         describe_budget(device, config));
  }
  if (config.max_model_len > tokens) {
    fail("--max-model-len {} needs {} of KV cache, but {} blocks ({}) hold {} tokens; lower it or raise {}",
         *config.max_model_len, format_bytes(runtime.cache_bytes(*config.max_model_len)), blocks,
         format_bytes(runtime.cache_bytes(tokens)), tokens,
         config.num_pages ? "--num-gpu-blocks-override" : "--gpu-memory-utilization");
  }

  const int max_model_len = static_cast<int>(std::min<int64_t>(longest_sequence, tokens));
  log_info("Memory: weights {}, workspace {}, KV cache up to {} ({} blocks, {} tokens), context length {}",
           format_bytes(weights), format_bytes(working), format_bytes(runtime.cache_bytes(tokens)), blocks, tokens,
           max_model_len);
  if (max_model_len < longest_sequence) {
    log_warning("The context length is cut from the model's {} tokens to the {} that the KV cache holds",
                longest_sequence, max_model_len);
  }
  return {blocks, max_model_len};
}

}  // namespace talus
