#pragma once

#include "device/stored_matrix.h"

namespace talus {

struct Range {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
};

// A part of a matrix, which shares its codes. A block of scales that the cut divides becomes smaller blocks.
StoredMatrix slice(const StoredMatrix& whole, Range kept_rows, Range kept_cols);

}  // namespace talus
