#include "backends/cpu/ops/segmented_attention.h"

#include <algorithm>

namespace talus::cpu {
namespace {

// A batch with fewer items than this for each member has its contexts split as well, if the states fit.
constexpr int kWantedItemsPerMember = 3;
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
      members_(to.members),
      token_bytes_(shape.group_heads * state_stride_),
      out_(out),
      totals_(to.per_member<std::byte>(shape.chunk_tokens * token_bytes_)),
      partials_(to.per_member<std::byte>(shape.chunk_tokens * token_bytes_)),
      split_states_(to.shared<std::byte>(std::min(
          kSplitStateBytes,
          token_bytes_ * groups_ * out.rows.capacity * ceil_div(metadata.max_sequence_length, shape.segment_keys)))) {}

void SegmentedAttention::add_phases(const std::shared_ptr<const SegmentedAttention>& attention, const Accesses& scratch,
                                    Lowering& to) {
  const Access split_states = any_row(writes(attention->split_states_));
  const auto count = [attention] {
    const Division division = attention->divide();
    return attention->groups_ * division.windows * division.splits;
  };
  to.for_items(count,
               to.operands() + scratch + split_states + writes(attention->totals_) + writes(attention->partials_),
               [attention](const Item& item) { attention->run(item); });
  to.for_rows(attention->out_.rows, to.operands() + split_states,
              [attention](int token, int /*member*/) { attention->merge(token); });
}

int SegmentedAttention::heads_in(int group) const {
  return std::min(shape_.group_heads, shape_.heads - group * shape_.group_heads);
}

SegmentedAttention::Division SegmentedAttention::divide() const {
  const BatchCounts& counts = *batch_.counts;
  if (counts.tokens == 0) return {1, 0, 1};
  const int window = std::clamp(counts.tokens / counts.requests, 1, shape_.chunk_tokens);
  const int windows = ceil_div(counts.tokens, window);
  const int segments = ceil_div(most_keys(), shape_.segment_keys);
  const int wanted = kWantedItemsPerMember * members_;
  const bool split = members_ > 1 && groups_ * windows < wanted &&
                     token_bytes_ * groups_ * counts.tokens * segments <= split_states_.cols;
  return {window, windows, split ? std::min(segments, round_up(ceil_div(wanted, groups_ * windows), 2)) : 1};
}

void SegmentedAttention::run(const Item& item) const {
  const auto [window, windows, splits] = divide();
  const int group = item.index / splits / windows;
  const int start = item.index / splits % windows * window;
  for (int token = start; token < std::min(start + window, batch_.counts->tokens); ++token) {
    const int32_t* const bounds = batch_.query_start_loc + batch_.request_of[token];
    if ((token - bounds[0]) % shape_.chunk_tokens != 0) continue;
    const QueryChunk chunk{token, std::min(shape_.chunk_tokens, bounds[1] - token), group, item.member};
    begin(chunk);
    splits == 1 ? run_whole(chunk) : run_split(chunk, item.index % splits, splits);
  }
}

void SegmentedAttention::run_whole(const QueryChunk& chunk) const {
  const int heads = heads_in(chunk.group);
  std::byte* const totals = totals_.row(chunk.member);
  std::byte* const partials = partials_.row(chunk.member);
  attend(chunk, 0, totals);
  for (int segment = 1, end = segments_of(chunk.first_token + chunk.tokens - 1); segment < end; ++segment) {
    const QueryChunk rest = seeing(chunk, segment);
    attend(rest, segment, partials);
    const int skipped_rows = (chunk.tokens - rest.tokens) * heads;
    for (int row = 0; row < rest.tokens * heads; ++row) {
      kernels_.fold(as_state(totals + (skipped_rows + row) * state_stride_), as_state(partials + row * state_stride_),
                    shape_.value_dim);
    }
  }
  for (int row = 0; row < chunk.tokens * heads; ++row) {
    kernels_.finish(as_state(totals + row * state_stride_), shape_.value_dim,
                    output(chunk.first_token + row / heads, chunk.group, row % heads));
  }
}

void SegmentedAttention::run_split(const QueryChunk& chunk, int split, int splits) const {
  const int segments = segments_of(chunk.first_token + chunk.tokens - 1);
  for (int segment = segments * split / splits; segment < segments * (split + 1) / splits; ++segment) {
    const QueryChunk rest = seeing(chunk, segment);
    attend(rest, segment, split_states(segment, chunk.group, rest.first_token));
  }
}

void SegmentedAttention::merge(int token) const {
  if (divide().splits == 1) return;
  const int segments = segments_of(token);
  for (int group = 0; group < groups_; ++group) {
    for (int head = 0; head < heads_in(group); ++head) {
      const auto state = [&](int segment) {
        return as_state(split_states(segment, group, token) + head * state_stride_);
      };
      for (int segment = 1; segment < segments; ++segment) kernels_.fold(state(0), state(segment), shape_.value_dim);
      kernels_.finish(state(0), shape_.value_dim, output(token, group, head));
    }
  }
}

int SegmentedAttention::segments_of(int token) const { return ceil_div(key_count(token), shape_.segment_keys); }

// The chunk without the tokens whose context ends before the segment.
QueryChunk SegmentedAttention::seeing(QueryChunk chunk, int segment) const {
  for (; segments_of(chunk.first_token) <= segment; --chunk.tokens) ++chunk.first_token;
  return chunk;
}

std::byte* SegmentedAttention::split_states(int segment, int group, int token) const {
  const size_t before = (static_cast<size_t>(segment) * groups_ + group) * batch_.counts->tokens;
  return split_states_.data + before * token_bytes_ + token * heads_in(group) * state_stride_;
}

float* SegmentedAttention::output(int token, int group, int head) const {
  return out_.floats(token) + (group * shape_.group_heads + head) * shape_.value_dim;
}

}  // namespace talus::cpu
