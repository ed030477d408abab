#include "backends/cpu/lowering.h"

namespace talus::cpu {

void lower(const EmbedOp& op, Lowering& to) {
  to.for_rows(to.rows, to.operands(), [op](int row, int /*thread*/) {
    const Token token = *op.tokens.ints(row);
    if (token < 0) {
      std::fill_n(op.out.floats(row), op.out.cols, 0.0f);
    } else {
      packed(op.table).decode_row(token, op.out.floats(row));
    }
  });
}

}  // namespace talus::cpu
