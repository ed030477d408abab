#include "backends/cpu/lowering.h"
#include "backends/host/collectives.h"
#include "backends/host/scalar_rows.h"

namespace talus::cpu {
namespace {

template <class T>
void lower_gather(const GatherOp<T>& op, Lowering& to) {
  to.for_rows(op.out.rows, {any_row(reads(op.in)), reads(op.rows), writes(op.out)},
              [op](int row, int /*member*/) { gather_row(op, row); });
}

}  // namespace

void lower(const EmbedOp& op, Lowering& to) {
  to.for_rows(op.out.rows, {reads(op.tokens), writes(op.out)}, [op](int row, int /*member*/) {
    const Token token = *op.tokens.row(row);
    if (token < 0) {
      std::fill_n(op.out.row(row), op.out.cols, 0.0f);
    } else {
      packed(op.table).decode_row(token, op.out.row(row));
    }
  });
}

void lower(const GatherOp<float>& op, Lowering& to) { lower_gather(op, to); }

void lower(const GatherOp<int32_t>& op, Lowering& to) { lower_gather(op, to); }

void lower(const NormOp& op, Lowering& to) {
  to.for_rows(op.out.rows, {reads(op.in), writes(op.out)}, [op, &kernels = to.kernels](int row, int /*member*/) {
    for (int first = 0; first < op.in.cols; first += op.width) {
      kernels.normalize(op.in.row(row) + first, op.out.row(row) + first, op.width, op.weight, op.bias, op.eps);
    }
  });
}

void lower(const RopeAnglesOp& op, Lowering& to) {
  to.for_rows(op.out.rows, {reads(op.positions), writes(op.out)},
              [op](int row, int /*member*/) { rope_angles_row(op, row); });
}

void lower(const RopeOp& op, Lowering& to) {
  to.for_rows(op.heads.rows, {reads(op.angles), writes(op.heads)},
              [op, &kernels = to.kernels](int row, int /*member*/) {
                for (int first = op.offset; first < op.heads.cols; first += op.head_dim) {
                  kernels.rotate(op.heads.row(row) + first, op.angles.row(row), op.angles.cols / 2, op.interleaved);
                }
              });
}

void lower(const RouteOp& op, Lowering& to) {
  const auto scratch = to.per_member<float>(route_scratch_floats(op));
  to.for_rows(op.logits.rows, {reads(op.logits), writes(op.experts), writes(op.weights), any_row(writes(scratch))},
              [op, scratch](int row, int member) { route_row(op, row, scratch.row(member)); });
}

void lower(const ClearOp& op, Lowering& to) {
  to.for_rows(op.out.rows, {writes(op.out)}, [op](int row, int /*member*/) { clear_row(op, row); });
}

void lower(const LocalIdsOp& op, Lowering& to) {
  to.for_rows(op.out.rows, {reads(op.in), writes(op.out)}, [op](int row, int /*member*/) { local_ids_row(op, row); });
}

}  // namespace talus::cpu
