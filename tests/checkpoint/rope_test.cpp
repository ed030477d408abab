#include <cmath>

#include "checkpoint/checkpoint_files.h"

namespace talus::test {
namespace {

TEST(Rope, EverySpellingOfYarnGivesTheSameRotation) {
  const std::string yarn = R"("factor": 4.0, "original_max_position_embeddings": 32768)";
  const std::string modern = R"({"rope_type": "yarn", "rope_theta": 1e6, )" + yarn + "}";
  const std::string unscaled = R"("rope_parameters": {"rope_type": "default", "rope_theta": 1e6})";
  const CommonConfig expected = config_of("Qwen3", R"("rope_parameters": )" + modern);
  EXPECT_FLOAT_EQ(expected.rope.magnitude, 1 + 0.1f * std::log(4.0f));
  EXPECT_FLOAT_EQ(expected.rope.inverse_frequencies.back(), std::pow(1e6, -126.0 / 128) / 4);

  const std::vector<std::pair<std::string, std::string>> spellings = {
      {R"("rope_theta": 1000000, "rope_scaling": {"type": "yarn", )" + yarn + "}", ""},
      {R"("rope_theta": 1000000, "rope_scaling": {"rope_type": "yarn", )" + yarn + "}", ""},
      {R"("max_position_embeddings": 131072, "rope_theta": 1e6, "rope_scaling": {"type": "deepseek_yarn", )" + yarn +
           "}",
       ""},
      {R"("rope_theta": 5, "rope_scaling": null, "rope_parameters": {"full_attention": )" + modern + "}", ""},
      {unscaled, R"("rope_scaling": {"type": "yarn", )" + yarn + "}"},
      {unscaled, R"("rope_parameters": {"rope_type": "yarn", )" + yarn + "}"},
      {R"("rope_scaling": {"type": "linear", "factor": 2})", R"("rope_parameters": )" + modern},
      {R"("rope_parameters": {"rope_type": "yarn", "rope_theta": 7, )" + yarn + "}", R"("rope_theta": 1e6)"},
  };
  for (const auto& [keys, overrides] : spellings) {
    const CommonConfig config = config_of("Qwen3", keys, overrides);
    EXPECT_EQ(config.rope.inverse_frequencies, expected.rope.inverse_frequencies) << keys;
    EXPECT_EQ(config.rope.magnitude, expected.rope.magnitude) << keys;
    EXPECT_EQ(config.max_positions, 131072) << keys;
  }
}

TEST(Rope, DeepseekBlendsPairs10To23AndScalesAttentionInstead) {
  const CommonConfig config = config_of("DeepseekV32", R"("rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1.0,
      "mscale_all_dim": 1.0, "original_max_position_embeddings": 4096})");
  EXPECT_NEAR(config.attention_scale, 0.13523, 1e-5);
  EXPECT_EQ(config.rope.magnitude, 1);
  EXPECT_TRUE(config.rope.interleaved);
  for (int pair = 0; pair < 32; ++pair) {
    const double scaled = std::clamp((pair - 10) / 13.0, 0.0, 1.0);
    const double expected = std::pow(1e4, -pair / 32.0) * (1 - scaled + scaled / 40);
    EXPECT_NEAR(config.rope.inverse_frequencies[pair] / expected, 1, 1e-6) << pair;
  }
}

TEST(Rope, Llama3KeepsFastPairsAndSlowsSlowOnes) {
  const CommonConfig config = config_of("Llama", R"("head_dim": 6, "rope_theta": 1000, "rope_scaling": {"factor": 8,
      "rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 128})");
  const float kept = (12.8f / 6.2831853f - 1) / 3;  // the middle pair turns 12.8 radians over the context
  EXPECT_THAT(config.rope.inverse_frequencies,
              testing::Pointwise(testing::FloatNear(1e-7), {1.0f, 0.1f * (kept + (1 - kept) / 8), 0.01f / 8}));
  EXPECT_EQ(config.max_positions, 2048);
}

TEST(Rope, LinearDividesEveryFrequencyAndStretchesTheContext) {
  const CommonConfig config = config_of("Llama", R"("head_dim": 4, "rope_scaling": {"type": "linear", "factor": 4})");
  EXPECT_THAT(config.rope.inverse_frequencies, testing::ElementsAre(0.25f, 0.0025f));
  EXPECT_EQ(config.max_positions, 8192);
}

TEST(Rope, EverySpellingOfPartialRotation) {
  for (const char* keys : {R"("rotary_dim": 32)", R"("partial_rotary_factor": 0.25)",
                           R"("rope_parameters": {"partial_rotary_factor": 0.25})"}) {
    EXPECT_EQ(config_of("MiniMaxM2", keys).rope.dimensions(), 32) << keys;
  }
}

TEST(Rope, GemmasWindowLayersHaveTheirOwnInBothSpellings) {
  for (const char* keys :
       {R"("rope_theta": 10000, "rope_local_base_freq": 100, "rope_scaling": {"rope_type": "linear", "factor": 4})",
        R"("rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 4, "rope_theta": 10000},
                               "sliding_attention": {"rope_type": "default", "rope_theta": 100}})"}) {
    const ConfigKeys gemma = keys_of("Gemma3", keys);
    EXPECT_THAT(models::read_rope(gemma, 4).rope.inverse_frequencies, testing::ElementsAre(0.25f, 0.0025f));
    EXPECT_THAT(models::read_window_rope(gemma, 4, "rope_local_base_freq").inverse_frequencies,
                testing::ElementsAre(1, 0.1f));
    EXPECT_EQ(config_of("Gemma3", keys).max_positions, 131072);
  }
}

TEST(Rope, ProportionalKeepsTheWholeHeadsFrequenciesAndStopsTheSlowPairs) {
  const ConfigKeys gemma = keys_of("Gemma4", R"("rope_parameters": {"full_attention":
      {"rope_type": "proportional", "rope_theta": 10000, "partial_rotary_factor": 0.5}})");
  EXPECT_THAT(models::read_proportional_rope(gemma, 8, "full_attention").inverse_frequencies,
              testing::ElementsAre(1, 0.1f, 0, 0));
}

}  // namespace
}  // namespace talus::test
