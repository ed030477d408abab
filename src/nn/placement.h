#pragma once

#include "checkpoint/model_config.h"
#include "device/rank_group.h"
#include "nn/slice.h"

namespace talus {

// vLLM's four parallel flags.
struct ParallelLayout {
  int tensor = 1;
  int pipeline = 1;
  int data = 1;
  bool expert_parallel = false;  // ranks hold whole experts, not a slice of each

  int ranks() const { return tensor * pipeline * data; }
};

// Refuses a layout that does not divide the model, and names the sizes that would.
void check_layout(const ModelConfig& model, const ParallelLayout& layout);

// One of `count` nearly equal parts.
struct Share {
  int index = 0;
  int count = 1;

  // Cut at multiples of `unit`.
  Range of(int total, int unit = 1) const;
  // Of an MLP's width, cut where quantised blocks end.
  Range of_width(int width) const;
  // Where ranks outnumber the heads, neighbours hold the same one.
  Range of_heads(int heads, int head_dim) const;
};

// Where a rank stands among the others. By default it is alone.
struct Placement {
  RankGroup* world = alone();
  RankGroup* tensor = alone();    // splits each layer
  RankGroup* pipeline = alone();  // splits the list of layers
  RankGroup* data = alone();      // serves other requests, and splits the experts; alone for a dense model
  bool expert_parallel = false;

  Share tensor_share() const { return {tensor->rank(), tensor->size()}; }
  Share expert_share() const { return {data->rank() * tensor->size() + tensor->rank(), data->size() * tensor->size()}; }
  Range layers(int total) const { return Share{pipeline->rank(), pipeline->size()}.of(total); }
  bool first_stage() const { return pipeline->rank() == 0; }
  bool last_stage() const { return pipeline->rank() + 1 == pipeline->size(); }

  static RankGroup* alone();
};

}  // namespace talus
