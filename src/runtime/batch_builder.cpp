#include "runtime/batch_builder.h"

#include <algorithm>

#include "base/error.h"

namespace talus {
namespace {

// The block table comes last, so that what a step fills is one run of bytes to upload.
MetadataView lay_out_metadata(BumpAllocator& memory, const BatchLimits& limits) {
  MetadataView view;
  view.block_size = limits.block_size;
  view.counts = memory.take<BatchCounts>(1);
  for (int32_t** array : {&view.query_start_loc, &view.seq_lens, &view.block_start}) {
    *array = memory.take<int32_t>(limits.requests + 1);
  }
  for (int32_t** array :
       {&view.token_ids, &view.output_rows, &view.source_rows, &view.request_of, &view.positions, &view.slots}) {
    *array = memory.take<int32_t>(limits.tokens);
  }
  view.block_table =
      memory.take<int32_t>(static_cast<size_t>(limits.requests) * ceil_div(limits.sequence_length, limits.block_size));
  return view;
}

}  // namespace

BatchBuilder::BatchBuilder(Device& device, const BatchLimits& limits) : device_(device), limits_(limits) {
  BumpAllocator dry(nullptr);
  lay_out_metadata(dry, limits);
  buffer_ = device.allocate_mirrored(dry.peak());
  BumpAllocator on_host(buffer_.host);
  BumpAllocator on_device(buffer_.device);
  metadata_ = {lay_out_metadata(on_host, limits), lay_out_metadata(on_device, limits), limits.sequence_length};
}

void BatchBuilder::clear() {
  *metadata_.host.counts = {};
  table_entries_ = 0;
}

int BatchBuilder::add(const BatchEntry& entry) {
  const MetadataView& view = metadata_.host;
  BatchCounts& counts = *view.counts;
  const int count = static_cast<int>(entry.tokens.size() + entry.more_tokens.size());
  const int length = entry.cached + count;
  const int blocks = ceil_div(length, limits_.block_size);
  if (count == 0 || counts.requests == limits_.requests || counts.tokens + count > limits_.tokens ||
      length > limits_.sequence_length || blocks > std::ssize(entry.blocks)) {
    fail(
        "internal error: {} tokens after {} cached, in {} blocks, do not fit a batch that has {} requests and {} "
        "tokens",
        count, entry.cached, entry.blocks.size(), counts.requests, counts.tokens);
  }

  const int request = counts.requests++;
  view.seq_lens[request] = length;
  view.block_start[request] = table_entries_;
  std::copy_n(entry.blocks.begin(), blocks, view.block_table + table_entries_);
  table_entries_ += blocks;
  counts.longest_sequence = std::max(counts.longest_sequence, length);

  std::ranges::copy(entry.more_tokens, std::ranges::copy(entry.tokens, view.token_ids + counts.tokens).out);
  for (int i = 0; i < count; ++i) {
    const int token = counts.tokens++;
    view.request_of[token] = request;
    view.positions[token] = entry.cached + i;
    view.slots[token] = view.slot(request, entry.cached + i);
    view.source_rows[token] = entry.first_source_row + i;
    if (i >= count - entry.outputs) view.output_rows[counts.outputs++] = token;
  }
  view.query_start_loc[request + 1] = counts.tokens;
  return counts.outputs - entry.outputs;
}

void BatchBuilder::upload() {
  device_.upload(buffer_, reinterpret_cast<std::byte*>(metadata_.host.block_table + table_entries_) - buffer_.host);
}

}  // namespace talus
