#include "nn/slice.h"

#include <numeric>
#include <vector>

#include "base/error.h"

namespace talus {

StoredMatrix slice(const StoredMatrix& whole, Range kept_rows, Range kept_cols) {
  if (kept_rows.count == whole.rows && kept_cols.count == whole.cols) return whole;
  const size_t skipped_bits = static_cast<size_t>(kept_cols.first) * bits_of(whole.encoding);
  if (skipped_bits % 8 != 0) fail("4-bit weights cannot be split between ranks at column {}", kept_cols.first);
  StoredMatrix part = whole;
  part.rows = kept_rows.count;
  part.cols = kept_cols.count;
  part.data += kept_rows.first * whole.row_bytes + skipped_bits / 8;
  if (!whole.quantized()) return part;

  const bool in_one_block = kept_cols.first / whole.block_cols == (kept_cols.end() - 1) / whole.block_cols;
  part.block_rows = std::gcd(whole.block_rows, kept_rows.first);
  part.block_cols = in_one_block ? part.cols : std::gcd(whole.block_cols, kept_cols.first);
  const auto kept = std::make_shared<std::pair<std::shared_ptr<const void>, std::vector<float>>>(whole.owner, 0);
  for (int row = kept_rows.first; row < kept_rows.end(); row += part.block_rows) {
    for (int col = kept_cols.first; col < kept_cols.end(); col += part.block_cols) {
      kept->second.push_back(whole.scale(row, col));
    }
  }
  part.scales = kept->second.data();
  part.owner = kept;
  return part;
}

}  // namespace talus
