#pragma once

#include "device/rank_group.h"
#include "device/tensor.h"

// Ops between the ranks of a group, which all submit them in the same order and with the same shapes and capacities.
// A device may move a whole capacity of rows, but changes only live ones. Host devices add in rank order.
namespace talus {

// Replaces `values` by its sum over the ranks, which have the same live rows.
struct AllReduceOp {
  Matrix values;
  RankGroup* group;
};

// Rank r's `in` becomes the columns of `out` from r * in.cols on. `out` may end within the last rank's.
struct AllGatherColumnsOp {
  Matrix in;
  Matrix out;
  RankGroup* group;
};

// Stacks the ranks' live rows, whose counts differ and may be zero. Rank r's become rows [starts[r], starts[r + 1]).
struct AllGatherRowsOp {
  Matrix in;
  Matrix out;       // its live count is starts[ranks]
  int32_t* starts;  // [ranks + 1], written by this op
  RankGroup* group;
};

// The way back: adds to `out` the sum, over the ranks, of this rank's rows of `in`.
struct ReduceScatterRowsOp {
  Matrix in;
  Matrix out;
  const int32_t* starts;
  RankGroup* group;
};

// These two copy bits, so the values need not be numbers. Both ranks have the same live rows.
struct SendOp {
  Matrix values;
  int peer;
  RankGroup* group;
};

struct ReceiveOp {
  Matrix values;
  int peer;
  RankGroup* group;
};

template <class AnyOp>
concept Collective = requires(AnyOp op) {
  op.group->rank();
};

}  // namespace talus
