#include "backends/host/collectives.h"

#include <limits>

#include "backends/cpu/lowering.h"
#include "backends/host/scalar_rows.h"

namespace talus::cpu {
namespace {

// One member runs a collective between two barriers. That keeps collectives in order, and lets one write a live row
// count, which others read without declaring it.
template <Collective AnyOp>
void lower_collective(const AnyOp& op, Lowering& to) {
  constexpr Access kAllMemory{0, std::numeric_limits<size_t>::max() / 2, 0, 1, true, false};
  float* const scratch = to.scratch.take<float>(collective_scratch_floats(op));
  to.for_items([] { return 1; }, {kAllMemory}, [=](const Item& /*item*/) { run_collective(op, scratch); });
}

}  // namespace

void lower(const AllReduceOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const AllGatherColumnsOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const AllGatherRowsOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const ReduceScatterRowsOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const SendOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const ReceiveOp& op, Lowering& to) { lower_collective(op, to); }

}  // namespace talus::cpu
