#include "backends/cpu/ops/segmented_attention.h"

#include <algorithm>
#include <cmath>

namespace talus::cpu {
namespace {

// A batch with fewer items than this for each thread has its contexts split as well, if the states fit.
constexpr int kWantedItemsPerThread = 3;
constexpr size_t kSplitStateBytes = size_t{16} << 20;

SoftmaxState* as_state(std::byte* address) { return reinterpret_cast<SoftmaxState*>(address); }

}  // namespace

SegmentedAttention::SegmentedAttention(const Shape& shape, const AttentionMetadata& metadata, const Tensor& out,
                                       Lowering& to)
    : shape_(shape),
      kernels_(to.kernels),
      batch_(metadata.host),
      state_stride_(sizeof(SoftmaxState) + round_up(shape.value_dim, kPanelRows) * sizeof(float)),
      groups_(ceil_div(shape.heads, shape.group_heads)),
      threads_(to.threads),
      token_bytes_(shape.group_heads * state_stride_),
      out_(out),
      totals_(to.per_thread<std::byte>(shape.chunk_tokens * token_bytes_)),
      partials_(to.per_thread<std::byte>(shape.chunk_tokens * token_bytes_)),
      split_states_(to.shared<std::byte>(std::min(kSplitStateBytes, token_bytes_ * groups_ * out.rows.capacity *
                                                                        most_segments(metadata.max_sequence_length)))) {
}

void SegmentedAttention::add_phases(const std::shared_ptr<const SegmentedAttention>& attention, const Accesses& scratch,
                                    Lowering& to) {
  const Access split_states = any_row(writes(attention->split_states_));
  const auto count = [attention] {
    const Division division = attention->divide();
    return attention->groups_ * division.spans * division.splits;
  };
  to.for_items(count,
               to.operands() + scratch + split_states + writes(attention->totals_) + writes(attention->partials_),
               [attention](const Item& item) { attention->run(item); });
  to.for_rows(attention->out_.rows, to.operands() + split_states,
              [attention](int token, int /*thread*/) { attention->merge(token); });
}

int SegmentedAttention::heads_in(int group) const {
  return std::min(shape_.group_heads, shape_.heads - group * shape_.group_heads);
}

SegmentedAttention::Division SegmentedAttention::divide() const {
  const BatchCounts& counts = *batch_.counts;
  if (counts.tokens == 0) return {1, 0, 1, 1};
  const int span_tokens = std::clamp(counts.tokens / counts.requests, 1, shape_.chunk_tokens);
  const int spans = ceil_div(counts.tokens, span_tokens);
  const int segments = most_segments(last_end_key());
  const int wanted = kWantedItemsPerThread * threads_;
  const bool split = threads_ > 1 && groups_ * spans < wanted &&
                     token_bytes_ * groups_ * counts.tokens * segments <= split_states_.cols;
  return {span_tokens, spans, split ? std::min(segments, round_up(ceil_div(wanted, groups_ * spans), 2)) : 1, segments};
}

void SegmentedAttention::run(const Item& item) const {
  const Division division = divide();
  const auto [span_tokens, spans, splits, segments] = division;
  const int group = item.index / splits / spans;
  const int start = item.index / splits % spans * span_tokens;
  for (int token = start; token < std::min(start + span_tokens, batch_.counts->tokens); ++token) {
    const int32_t* const bounds = batch_.query_start_loc + batch_.request_of[token];
    if ((token - bounds[0]) % shape_.chunk_tokens != 0) continue;
    const QueryChunk chunk{token, std::min(shape_.chunk_tokens, bounds[1] - token), group, item.thread};
    begin(chunk);
    splits == 1 ? run_whole(chunk) : run_split(chunk, item.index % splits, division);
  }
}

void SegmentedAttention::run_whole(const QueryChunk& chunk) const {
  const int heads = heads_in(chunk.group);
  std::byte* const totals = totals_.row(chunk.thread);
  std::byte* const partials = partials_.row(chunk.thread);
  const auto total = [&](int token) { return totals + (token - chunk.first_token) * heads * state_stride_; };
  for (int segment = first_segment(chunk.first_token), end = end_segment(chunk.last_token()); segment < end;
       ++segment) {
    // A token's first segment starts its total, and later ones are folded into it.
    QueryChunk continuing = seeing(chunk, segment);
    QueryChunk starting = {continuing.last_token() + 1, 0, chunk.group, chunk.thread};
    for (; continuing.tokens > 0 && first_segment(continuing.last_token()) == segment; --continuing.tokens) {
      --starting.first_token;
      ++starting.tokens;
    }
    if (starting.tokens > 0) attend(starting, segment, total(starting.first_token));
    if (continuing.tokens > 0) attend(continuing, segment, partials);
    for (int row = 0; row < continuing.tokens * heads; ++row) {
      kernels_.fold(as_state(total(continuing.first_token) + row * state_stride_),
                    as_state(partials + row * state_stride_), shape_.value_dim);
    }
  }
  for (int row = 0; row < chunk.tokens * heads; ++row) {
    finish(totals + row * state_stride_, chunk.first_token + row / heads, chunk.group, row % heads);
  }
}

void SegmentedAttention::run_split(const QueryChunk& chunk, int split, const Division& division) const {
  const int first = first_segment(chunk.first_token);
  const int count = end_segment(chunk.last_token()) - first;
  const auto start_of = [&](int index) { return first + count * index / division.splits; };
  for (int segment = start_of(split); segment < start_of(split + 1); ++segment) {
    const QueryChunk part = seeing(chunk, segment);
    attend(part, segment, split_states(division, segment, chunk.group, part.first_token));
  }
}

void SegmentedAttention::merge(int token) const {
  const Division division = divide();
  if (division.splits == 1) return;
  const int first = first_segment(token);
  const int end = end_segment(token);
  for (int group = 0; group < groups_; ++group) {
    const auto states = [&](int segment) { return split_states(division, segment, group, token); };
    std::byte* const totals = states(first);
    const int heads = heads_in(group);
    for (int segment = first + 1; segment < end; ++segment) {
      std::byte* const partials = states(segment);
      for (int head = 0; head < heads; ++head) {
        kernels_.fold(as_state(totals + head * state_stride_), as_state(partials + head * state_stride_),
                      shape_.value_dim);
      }
    }
    for (int head = 0; head < heads; ++head) finish(totals + head * state_stride_, token, group, head);
  }
}

int SegmentedAttention::first_segment(int token) const { return first_key(token) / shape_.segment_keys; }

int SegmentedAttention::end_segment(int token) const { return ceil_div(end_key(token), shape_.segment_keys); }

// The most segments that one token sees, if its keys end no later than `end_key`.
int SegmentedAttention::most_segments(int end_key) const {
  const int all = ceil_div(end_key, shape_.segment_keys);
  const int window = std::min(shape_.mask.window, end_key);
  // At worst, the window's first key is the last of its segment.
  return window > 0 ? std::min(all, 1 + ceil_div(window - 1, shape_.segment_keys)) : all;
}

// The chunk without the tokens whose keys end before the segment or begin after it.
QueryChunk SegmentedAttention::seeing(QueryChunk chunk, int segment) const {
  for (; end_segment(chunk.first_token) <= segment; --chunk.tokens) ++chunk.first_token;
  while (first_segment(chunk.last_token()) > segment) --chunk.tokens;
  return chunk;
}

// A token's segments are consecutive, so no two of them leave the same remainder.
std::byte* SegmentedAttention::split_states(const Division& division, int segment, int group, int token) const {
  const size_t before = (static_cast<size_t>(segment % division.segments) * groups_ + group) * batch_.counts->tokens;
  return split_states_.data + before * token_bytes_ + token * heads_in(group) * state_stride_;
}

// A sink far above every score makes the sum infinite, and the output rightly zero.
void SegmentedAttention::finish(std::byte* total, int token, int group, int head) const {
  const int among_all = group * shape_.group_heads + head;
  SoftmaxState* const state = as_state(total);
  if (shape_.sinks != nullptr) state->sum += std::exp(shape_.sinks[among_all] - state->max);
  kernels_.finish(state, shape_.value_dim, out_.floats(token) + among_all * shape_.value_dim);
}

}  // namespace talus::cpu
