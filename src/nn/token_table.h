#pragma once

#include "nn/linear.h"

namespace talus {

// A matrix with a row for each token: an embedding, an output head, or both. Tensor-parallel ranks split its rows.
class TokenTable {
 public:
  TokenTable(const LoadContext& load, const std::string& module);

  int size() const { return size_; }

  void embed(const ForwardPass& pass, const Matrix& out) const;
  // Every rank gets all the logits.
  void write_to(Stream& stream, const Matrix& states, const Matrix& logits) const;

 private:
  RankGroup* ranks_;
  int size_;
  int rows_per_rank_;  // the last may have fewer
  Range own_;
  Linear rows_;
};

}  // namespace talus
