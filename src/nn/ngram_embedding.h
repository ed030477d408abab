#pragma once

#include "nn/forward.h"
#include "nn/loader.h"

namespace talus::nn {

// Each length of n-gram, from 2 to `longest`, has several heads. They hash it alike, but each has a prime number of
// rows of its own, so two n-grams rarely collide in all of them.
struct NgramConfig {
  int longest = 0;
  int separator = 0;         // see NgramHash
  std::vector<Range> heads;  // each one's rows of the table, those of the shortest n-grams first
  int head_dim = 0;
  int table_rows = 0;  // with padding after the last head's
  int shards = 0;      // the tensors in which the checkpoint stores the table

  int width() const { return static_cast<int>(heads.size()) * head_dim; }
};

// Qwen4's hashed n-gram embedding. It owns the history of each sequence's last tokens.
//
// The table may be larger than memory. A device that reads host memory leaves it in the checkpoint's files. Any other
// loads it, and its tensor-parallel ranks split the heads.
class NgramEmbedding {
 public:
  NgramEmbedding(const Loader& load, const NgramConfig& config);

  // The heads' rows, side by side.
  Tensor operator()(const Forward& pass) const;

 private:
  void load_own_heads(const Loader& load);
  void look_up_own_heads(const Forward& pass, const Tensor& ids, const Tensor& out) const;

  NgramConfig config_;
  NgramHash hash_;
  const RowHistory* history_;
  std::vector<StoredMatrix> shards_;  // empty once the device has loaded them
  Range own_heads_;
  std::vector<const Weight*> loaded_;  // one for each of own_heads_
};

}  // namespace talus::nn
