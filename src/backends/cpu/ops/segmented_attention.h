#pragma once

#include <memory>

#include "backends/cpu/lowering.h"

namespace talus::cpu {

// Consecutive tokens of one request, for one group of heads. Its rows are [token][head of the group].
struct QueryChunk {
  int first_token;
  int tokens;
  int group;
  int member;
};

// What grouped-query and latent attention share: dividing a batch among the team, and folding segments in order.
class SegmentedAttention {
 public:
  struct Shape {
    int heads;
    int group_heads;  // heads that read the same keys together; the last group may have fewer
    int value_dim;
    int segment_keys;
    int chunk_tokens;  // the most in a chunk
  };

  SegmentedAttention(const Shape& shape, const AttentionMetadata& metadata, const Tensor& out, Lowering& to);
  virtual ~SegmentedAttention() = default;

  // `scratch` is what begin() and attend() write besides the states.
  static void add_phases(const std::shared_ptr<const SegmentedAttention>& attention, const Accesses& scratch,
                         Lowering& to);

 protected:
  // Does not shrink from one token of a request to the next.
  virtual int key_count(int token) const = 0;
  virtual int most_keys() const = 0;
  // Called before a member attends to any segments for the chunk.
  virtual void begin(const QueryChunk& /*chunk*/) const {}
  // Writes a state for each row. Every token of the chunk sees at least one key of the segment.
  virtual void attend(const QueryChunk& chunk, int segment, std::byte* states) const = 0;

  int heads_in(int group) const;

  const Shape shape_;
  const Kernels& kernels_;
  const MetadataView& batch_;
  const size_t state_stride_;

 private:
  // Items are [group][window of tokens][split of the context]. A window takes the chunks that start in it.
  struct Division {
    int window;
    int windows;
    int splits;
  };

  Division divide() const;
  void run(const Item& item) const;
  void run_whole(const QueryChunk& chunk) const;
  void run_split(const QueryChunk& chunk, int split, int splits) const;
  void merge(int token) const;
  int segments_of(int token) const;
  QueryChunk seeing(QueryChunk chunk, int segment) const;
  std::byte* split_states(int segment, int group, int token) const;
  float* output(int token, int group, int head) const;

  int groups_;
  int members_;
  size_t token_bytes_;  // of one token's states in one group
  Tensor out_;
  View<std::byte> totals_;
  View<std::byte> partials_;
  View<std::byte> split_states_;  // [segment][group][token]
};

}  // namespace talus::cpu
