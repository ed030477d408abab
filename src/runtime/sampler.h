#pragma once

#include <span>
#include <vector>

#include "nn/token_table.h"
#include "runtime/runtime.h"

namespace talus {

// Turns rows of final states into tokens. The output head runs on a tile of rows at a time, since the logits of a
// whole batch could exceed a gigabyte.
class Sampler final : PassInputs {
 public:
  Sampler(Runtime& runtime, const TokenTable& head, const Matrix& states);

  void begin(bool decode);
  // The default request is greedy.
  void add(int state_row, SampleRequest request = {}, std::span<const LogitAdjustment> adjustments = {},
           std::span<const uint32_t> mask = {});
  // One for each add() since begin().
  std::span<const SampleResult> finish();

 private:
  static constexpr int kTileRows = 64;

  // Followed in memory by the adjustments.
  struct Tile {
    int32_t rows;
    int32_t state_rows[kTileRows];
    SampleRequest requests[kTileRows];
  };

  void clear() override;
  void upload() override;
  void submit(Stream& stream, int capacity, const TokenTable& head, const Matrix& states) const;
  void run_tile();

  Device& device_;
  int vocab_size_;
  int adjustment_capacity_;
  Buffer inputs_;
  Buffer masks_;
  Buffer outputs_;
  Tile& tile_;
  LogitAdjustment* adjustments_;
  int adjustment_count_ = 0;
  int mask_count_ = 0;
  bool decode_ = false;
  std::vector<SampleResult> results_;
  Pass& pass_;
};

}  // namespace talus
