#pragma once

#include <span>

#include "base/token.h"
#include "runtime/pass.h"

namespace talus {

struct BatchLimits {
  int requests = 0;
  int tokens = 0;
  int sequence_length = 0;
  int block_size = 0;
};

// One request's part of a batch. Its new tokens are `tokens`, then `more_tokens`.
struct BatchEntry {
  int cached = 0;
  std::span<const Token> tokens;
  std::span<const Token> more_tokens;
  std::span<const int32_t> blocks;
  int outputs = 0;           // the final states of this many last tokens are needed
  int first_source_row = 0;  // see MetadataView::source_rows
};

// The one place where attention metadata is made, for real and dummy batches alike.
class BatchBuilder final : public PassInputs {
 public:
  BatchBuilder(Device& device, const BatchLimits& limits);

  void clear() override;
  // Returns the row of final states where the entry's outputs begin.
  int add(const BatchEntry& entry);
  void upload() override;

  const AttentionMetadata& metadata() const { return metadata_; }
  const BatchCounts& counts() const { return *metadata_.host.counts; }

 private:
  Device& device_;
  BatchLimits limits_;
  Buffer buffer_;
  AttentionMetadata metadata_;
  int table_entries_ = 0;
};

}  // namespace talus
