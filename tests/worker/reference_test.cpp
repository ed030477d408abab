#include <gmock/gmock.h>

#include <algorithm>

#include "backends/factory.h"
#include "worker/references.h"

namespace talus::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class ReferenceTest : public testing::TestWithParam<std::string> {
 protected:
  static void expect_greedy_match(const std::vector<Reply>& replies) {
    const Json cases = expected_cases(GetParam());
    for (size_t i = 0; i < cases.size(); ++i) {
      EXPECT_EQ(replies[i].tokens, cases[i].at("greedy").get<std::vector<Token>>());
      EXPECT_THAT(replies[i].logprobs, testing::Pointwise(testing::FloatNear(1e-3f),
                                                          cases[i].at("greedy_logprobs").get<std::vector<float>>()));
    }
  }

  // Scores the prompts, then sends them again to be served from the prefix cache.
  static void expect_match(const WorkerConfig& config) {
    Engine engine(load_worker(GetParam(), config), nullptr, {});
    const std::vector<Reply> replies = serve(engine, reference_requests(GetParam(), true));
    EXPECT_LT(prompt_errors(GetParam(), replies).back(), 1e-3);
    expect_greedy_match(replies);
    expect_greedy_match(serve(engine, reference_requests(GetParam(), false)));
    EXPECT_GT(engine.stats().prefix_cache_hits, 0);
  }
};

TEST_P(ReferenceTest, Float32WholeAndChunkedInEveryGraphMode) {
  for (const GraphMode mode : kGraphModes) {
    for (const int chunk : {384, 19}) {
      SCOPED_TRACE(fmt::format("graph mode {}, chunks of {}", static_cast<int>(mode), chunk));
      WorkerConfig config = small_config();
      config.graphs.mode = mode;
      config.max_num_batched_tokens = chunk;
      expect_match(config);
    }
  }
}

TEST_P(ReferenceTest, Float32OnTheOtherKernels) {
  WorkerConfig config = small_config();
  const std::vector<std::string> isas = supported_cpu_isas();
  for (size_t i = 1; i < isas.size(); ++i) {
    config.device.isa = isas[i];
    expect_match(config);
  }
  config.device.name = "reference";
  expect_match(config);
}

INSTANTIATE_TEST_SUITE_P(Checkpoints, ReferenceTest, testing::ValuesIn(checkpoint_names()),
                         [](const auto& name) { return name.param; });

TEST(IndexSharing, SharedLayersOwnNoIndexerCache) {
  const auto caches = [](const std::string& overrides) {
    const auto worker = load_worker("deepseek_v32", small_config(), overrides);
    const Runtime& runtime = worker->runtime();
    return std::pair{runtime.caches().count(), runtime.cache_pool().bytes};
  };
  const auto [all_count, all_bytes] = caches("");
  const auto [count, bytes] = caches(R"({"index_topk_pattern": "FSS"})");
  EXPECT_EQ(all_count, 3 + 3);
  EXPECT_EQ(count, 3 + 1);
  EXPECT_EQ(all_bytes - bytes, sizeof(float) * 2 * 32 * 512 * 16);  // layers, index_head_dim, blocks, block size
}

TEST(IndexSharing, AFullLayerWithoutWeightsStopsTheStart) {
  const std::string error =
      error_of([] { load_worker("glm_moe_dsa", small_config(), R"({"index_topk_pattern": "FFFS"})"); });
  EXPECT_THAT(error, AllOf(HasSubstr("index_topk_pattern"), HasSubstr("model.layers.1.self_attn.indexer")));
}

TEST(MemoryPlan, WhatCannotFitNamesTheFlag) {
  const auto error_with = [](const std::function<void(WorkerConfig&)>& change) {
    WorkerConfig config = small_config();
    change(config);
    return error_of([&] { load_worker("llama", config); });
  };
  EXPECT_THAT(error_with([](auto& config) { config.max_model_len = 5000; }),
              AllOf(HasSubstr("--max-model-len"), HasSubstr("4096")));
  EXPECT_THAT(error_with([](auto& config) { config.num_pages = 10; }),
              AllOf(HasSubstr("--max-model-len 384"), HasSubstr("160 tokens")));
  EXPECT_THAT(error_with([](auto& config) { config.num_pages = 2'000'000'000; }),
              HasSubstr("--num-gpu-blocks-override"));
  EXPECT_THAT(error_with([](auto& config) { config.memory_utilization = 1e-9; }),
              HasSubstr("--gpu-memory-utilization"));
}

TEST(MemoryPlan, TheDefaultContextShrinksToFit) {
  WorkerConfig config = small_config();
  config.max_model_len.reset();
  EXPECT_EQ(load_worker("llama", config)->limits().max_model_len, 4096);
  config.num_pages = 10;
  EXPECT_EQ(load_worker("llama", config)->limits().max_model_len, 160);
}

}  // namespace
}  // namespace talus::test
