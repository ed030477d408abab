#include "backends/host/collectives.h"

#include <algorithm>
#include <functional>

namespace talus {
namespace {

using Floats = std::span<float>;

size_t live_floats(const Tensor& tensor) { return static_cast<size_t>(*tensor.rows.live) * tensor.cols; }

// Copies the live rows to `to`, with no gaps between them.
Floats pack_rows(const Tensor& from, float* to) {
  float* next = to;
  for (int row = 0; row < *from.rows.live; ++row) next = std::copy_n(from.floats(row), from.cols, next);
  return {to, next};
}

void unpack_rows(const float* from, size_t stride, const Tensor& to) {
  for (int row = 0; row < *to.rows.live; ++row) std::copy_n(from + row * stride, to.cols, to.floats(row));
}

// Each rank has filled its own piece_of(rank), and gets the others.
template <class PieceOf>
void share_pieces(RankGroup& group, PieceOf piece_of) {
  for (int peer = 0; peer < group.size(); ++peer) {
    if (peer == group.rank()) continue;
    group.start_receive(peer, std::as_writable_bytes(piece_of(peer)));
    group.start_send(peer, std::as_bytes(piece_of(group.rank())));
  }
  group.finish_transfers();
}

// Replaces this rank's piece by its sum over the ranks. `terms` has room for one such piece from each.
template <class PieceOf>
void sum_own_piece(RankGroup& group, PieceOf piece_of, float* terms) {
  const Floats own = piece_of(group.rank());
  const auto term = [&](int peer) { return Floats(terms + peer * own.size(), own.size()); };
  for (int peer = 0; peer < group.size(); ++peer) {
    group.start_receive(peer, std::as_writable_bytes(term(peer)));
    group.start_send(peer, std::as_bytes(piece_of(peer)));
  }
  group.finish_transfers();
  std::ranges::copy(term(0), own.begin());
  for (int peer = 1; peer < group.size(); ++peer) std::ranges::transform(own, term(peer), own.begin(), std::plus());
}

auto pieces_by_row(float* packed, const int32_t* starts, size_t cols) {
  return [=](int rank) { return Floats(packed + starts[rank] * cols, packed + starts[rank + 1] * cols); };
}

}  // namespace

void run_collective(const AllReduceOp& op, float* scratch) {
  const size_t count = pack_rows(op.values, scratch).size();
  const auto piece_of = [=, ranks = op.group->size()](int rank) {
    return Floats(scratch + count * rank / ranks, scratch + count * (rank + 1) / ranks);
  };
  sum_own_piece(*op.group, piece_of, scratch + count);
  share_pieces(*op.group, piece_of);
  unpack_rows(scratch, op.values.cols, op.values);
}

void run_collective(const AllGatherColumnsOp& op, float* scratch) {
  const auto piece_of = [=, count = live_floats(op.in)](int rank) { return Floats(scratch + rank * count, count); };
  pack_rows(op.in, piece_of(op.group->rank()).data());
  share_pieces(*op.group, piece_of);
  for (int rank = 0; rank < op.group->size(); ++rank) {
    const int first = rank * op.in.cols;
    unpack_rows(piece_of(rank).data(), op.in.cols, op.out.columns(first, std::min(op.in.cols, op.out.cols - first)));
  }
}

void run_collective(const AllGatherRowsOp& op, float* scratch) {
  const std::span counts = op.group->all_gather(*op.in.rows.live);
  op.starts[0] = 0;
  for (size_t rank = 0; rank < counts.size(); ++rank) op.starts[rank + 1] = op.starts[rank] + counts[rank];
  const auto piece_of = pieces_by_row(scratch, op.starts, op.in.cols);
  pack_rows(op.in, piece_of(op.group->rank()).data());
  share_pieces(*op.group, piece_of);
  unpack_rows(scratch, op.in.cols, op.out);
}

void run_collective(const ReduceScatterRowsOp& op, float* scratch) {
  const auto piece_of = pieces_by_row(scratch, op.starts, op.in.cols);
  sum_own_piece(*op.group, piece_of, scratch + pack_rows(op.in, scratch).size());
  const float* sums = piece_of(op.group->rank()).data();
  for (int row = 0; row < *op.out.rows.live; ++row, sums += op.out.cols) {
    std::transform(sums, sums + op.out.cols, op.out.floats(row), op.out.floats(row), std::plus());
  }
}

void run_collective(const SendOp& op, float* scratch) {
  op.group->start_send(op.peer, std::as_bytes(pack_rows(op.values, scratch)));
  op.group->finish_transfers();
}

void run_collective(const ReceiveOp& op, float* scratch) {
  op.group->start_receive(op.peer, std::as_writable_bytes(Floats(scratch, live_floats(op.values))));
  op.group->finish_transfers();
  unpack_rows(scratch, op.values.cols, op.values);
}

}  // namespace talus
