#pragma once

#include <functional>
#include <vector>

#include "device/stored_matrix.h"

namespace talus {

// A stack of `count` matrices, each mapping `cols` inputs to `rows` outputs.
struct WeightShape {
  int rows = 0;
  int cols = 0;
  int count = 1;
  bool gated = false;  // has 2 * rows stored rows, gate then up; an output is silu(gate) * up
  bool exact = false;  // too sensitive to round: neither it nor its inputs are quantised

  int stored_rows() const { return gated ? 2 * rows : rows; }
};

// The parts that, stacked by rows, form matrix `index`. Asked for one matrix at a time, so that loading streams.
// All parts of all matrices have the same_format().
using WeightParts = std::function<std::vector<StoredMatrix>(int index)>;

inline bool same_format(const StoredMatrix& a, const StoredMatrix& b) {
  return a.encoding == b.encoding && (!a.quantized() || a.block_cols == b.block_cols);
}

// Weights in a back end's own layout.
class Weight {
 public:
  explicit Weight(WeightShape shape) : shape_(shape) {}
  virtual ~Weight() = default;

  const WeightShape& shape() const { return shape_; }

 private:
  WeightShape shape_;
};

}  // namespace talus
