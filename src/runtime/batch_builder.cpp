#include "runtime/batch_builder.h"

#include <algorithm>

#include "base/error.h"

namespace talus {

void BatchBuilder::allocate(std::span<const CacheSpec> groups, int block_size) {
  groups_.assign(groups.begin(), groups.end());
  block_size_ = block_size;
  BumpAllocator dry(nullptr);
  lay_out(dry);
  buffer_ = device_.allocate_mirrored(dry.peak());
  BumpAllocator on_host(buffer_.host);
  BumpAllocator on_device(buffer_.device);
  metadata_ = {lay_out(on_host), lay_out(on_device), limits_.requests, limits_.sequence_length};
}

// The page table comes last, so that what a step fills is one run of bytes to upload.
MetadataView BatchBuilder::lay_out(BumpAllocator& memory) const {
  MetadataView view{.groups = static_cast<int>(groups_.size()), .block_size = block_size_};
  view.counts = memory.take<BatchCounts>(1);
  for (int32_t** array : {&view.query_start_loc, &view.seq_lens, &view.state_lens, &view.settled_lens}) {
    *array = memory.take<int32_t>(limits_.requests + 1);
  }
  for (int32_t** array : {&view.token_ids, &view.output_rows, &view.source_rows, &view.request_of, &view.positions}) {
    *array = memory.take<int32_t>(limits_.tokens);
  }
  view.table_start = memory.take<int32_t>(limits_.requests * groups_.size());
  view.page_table = memory.take<int32_t>(limits_.requests *
                                         most_pages(groups_, limits_.sequence_length, block_size_, limits_.tokens));
  return view;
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
  if (count == 0 || counts.requests == limits_.requests || counts.tokens + count > limits_.tokens ||
      length > limits_.sequence_length || entry.tables.size() != groups_.size()) {
    fail("internal error: {} tokens after {} cached do not fit a batch that has {} requests and {} tokens", count,
         entry.cached, counts.requests, counts.tokens);
  }

  const int request = counts.requests++;
  view.seq_lens[request] = length;
  view.state_lens[request] = entry.state_length;
  view.settled_lens[request] = entry.settled_length;
  counts.longest_sequence = std::max(counts.longest_sequence, length);
  for (int group = 0; group < view.groups; ++group)
    add_table(request, group, entry.tables[group], entry.cached, length);

  std::ranges::copy(entry.more_tokens, std::ranges::copy(entry.tokens, view.token_ids + counts.tokens).out);
  for (int i = 0; i < count; ++i) {
    const int token = counts.tokens++;
    view.request_of[token] = request;
    view.positions[token] = entry.cached + i;
    view.source_rows[token] = entry.first_source_row + i;
    if (i >= count - entry.outputs) view.output_rows[counts.outputs++] = token;
  }
  view.query_start_loc[request + 1] = counts.tokens;
  return counts.outputs - entry.outputs;
}

// Copies only the blocks that this step's tokens touch.
void BatchBuilder::add_table(int request, int group, const PageTable& table, int cached, int length) {
  const CacheSpec& spec = groups_[group];
  const int first = spec.first_block(cached, block_size_);
  const int end = spec.kind == CacheSpec::Kind::state ? 1 : ceil_div(length, block_size_);
  const int skipped = (first - table.first_block) * spec.pages_per_block;
  const int pages = (end - first) * spec.pages_per_block;
  if (skipped < 0 || skipped + pages > std::ssize(table.pages)) {
    fail("internal error: the page table of cache group {} lacks some of blocks {} to {}", group, first, end - 1);
  }
  const MetadataView& view = metadata_.host;
  view.table_start[request * view.groups + group] = table_entries_ - first * spec.pages_per_block;
  std::copy_n(table.pages.begin() + skipped, pages, view.page_table + table_entries_);
  table_entries_ += pages;
}

void BatchBuilder::upload() {
  device_.upload(buffer_, reinterpret_cast<std::byte*>(metadata_.host.page_table + table_entries_) - buffer_.host);
}

}  // namespace talus
