#pragma once

#include <cstdint>

#include "device/tensor.h"

namespace talus {

struct BatchCounts {
  int32_t requests = 0;
  int32_t tokens = 0;
  int32_t outputs = 0;
  int32_t longest_sequence = 0;
};

// A batch's arrays at host or at device addresses.
struct MetadataView {
  BatchCounts* counts = nullptr;
  int32_t* query_start_loc = nullptr;  // [requests + 1]
  int32_t* seq_lens = nullptr;         // [requests], cached plus new tokens
  int32_t* block_start = nullptr;      // [requests], where each request's entries begin in block_table
  int32_t* block_table = nullptr;
  int32_t* token_ids = nullptr;    // [tokens]
  int32_t* output_rows = nullptr;  // [outputs], the tokens whose final state is needed
  int32_t* source_rows = nullptr;  // [tokens], for a drafter: the row of earlier final states that each continues

  // Derived from the above by the builder, one per token.
  int32_t* request_of = nullptr;
  int32_t* positions = nullptr;
  int32_t* slots = nullptr;

  int block_size = 0;

  int slot(int request, int position) const {
    return block_table[block_start[request] + position / block_size] * block_size + position % block_size;
  }
};

// Describes prefill, decode, verification and dummy batches alike. Its addresses never change.
struct AttentionMetadata {
  MetadataView host;
  MetadataView device;
  int max_sequence_length = 0;

  Rows token_rows(int capacity) const { return {capacity, &device.counts->tokens}; }
  Rows output_rows(int capacity) const { return {capacity, &device.counts->outputs}; }
};

inline Indices index_column(int32_t* data, Rows rows) { return {data, rows, 1, 1}; }

}  // namespace talus
