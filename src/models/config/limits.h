#pragma once

// The largest values that a config may give. They keep every product of sizes within an int.
namespace talus::models {

constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadDim = 4096;
constexpr int kMaxConvTaps = 16;
constexpr int kMaxExperts = 4096;
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxPositions = 1 << 30;

}  // namespace talus::models
