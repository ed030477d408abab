#pragma once

#include "nn/context.h"

namespace talus {

// One half of a decoder layer: attention, an MLP or experts.
class Block {
 public:
  virtual ~Block() = default;

  // residual += block(in). Under tensor parallelism each rank adds one term of that sum.
  virtual void add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const = 0;
};

}  // namespace talus
