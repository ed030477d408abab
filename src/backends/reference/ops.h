#pragma once

#include "device/ops.h"

namespace talus::reference {

class PlainWeight final : public Weight {
 public:
  PlainWeight(WeightShape shape, const float* values) : Weight(shape), values_(values) {}

  const float* row(int matrix, int index) const {
    return values_ + (static_cast<size_t>(matrix) * shape().stored_rows() + index) * shape().cols;
  }

 private:
  const float* values_;
};

void run(const Op& op);
void sample_row(const SampleOp& op, int row);

}  // namespace talus::reference
