#include "backends/host/collectives.h"

#include <limits>

#include "backends/cpu/lowering.h"
#include "backends/host/scalar_rows.h"

namespace talus::cpu {
namespace {

// Adds a phase that one member runs between two barriers. That keeps collectives in order, and lets the phase write a
// live row count, which others read without declaring it.
template <class Body>
void run_alone(Lowering& to, Body body) {
  constexpr Access kAllMemory{0, std::numeric_limits<size_t>::max() / 2, 0, 1, true, false};
  to.for_items([] { return 1; }, {kAllMemory}, [body](const Item& /*item*/) { body(); });
}

template <Collective AnyOp>
void lower_collective(const AnyOp& op, Lowering& to) {
  run_alone(to, [op, scratch = to.scratch.take<float>(collective_scratch_floats(op))] { run_collective(op, scratch); });
}

// The (token, expert) pairs that this rank computes, by token and then by expert.
struct LocalPairs {
  Indices ranges;  // for each token, its first pair and the one after its last
  Indices tokens;
  Indices experts;
  Matrix weights;

  void fill(const ExpertsOp& op, int32_t& count) const {
    count = 0;
    for (int token = 0; token < *op.experts.rows.live; ++token) {
      const std::span chosen(op.experts.row(token), op.experts.cols);
      const int first = count;
      for (size_t i = 0; i < chosen.size(); ++i) {
        if (chosen[i] < 0) continue;
        const auto earlier = std::ranges::count_if(chosen, [&](int id) { return id >= 0 && id < chosen[i]; });
        const int pair = first + static_cast<int>(earlier);
        *tokens.row(pair) = token;
        *experts.row(pair) = chosen[i];
        *weights.row(pair) = op.weights.row(token)[i];
        ++count;
      }
      ranges.row(token)[0] = first;
      ranges.row(token)[1] = count;
    }
  }
};

}  // namespace

void lower(const AllReduceOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const AllGatherColumnsOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const AllGatherRowsOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const ReduceScatterRowsOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const SendOp& op, Lowering& to) { lower_collective(op, to); }
void lower(const ReceiveOp& op, Lowering& to) { lower_collective(op, to); }

void lower(const ClearOp& op, Lowering& to) {
  to.for_rows(op.out.rows, {writes(op.out)}, [op](int row, int /*member*/) { clear_row(op, row); });
}

void lower(const LocalIdsOp& op, Lowering& to) {
  to.for_rows(op.out.rows, {reads(op.in), writes(op.out)}, [op](int row, int /*member*/) { local_ids_row(op, row); });
}

// Each pair becomes a row with one expert, so that the other ranks' experts cost no arithmetic.
void lower(const ExpertShardOp& op, Lowering& to) {
  int32_t* const count = to.scratch.take<int32_t>(1);
  const Rows rows{op.in.rows.capacity * std::min(op.experts.cols, op.down->shape().count), count};
  const LocalPairs pairs{to.scratch.take_rows<int32_t>(op.in.rows, 2), to.scratch.take_rows<int32_t>(rows, 1),
                         to.scratch.take_rows<int32_t>(rows, 1), to.scratch.take_rows<float>(rows, 1)};
  const Matrix inputs = to.scratch.take_rows<float>(rows, op.in.cols);
  const Matrix results = to.scratch.take_rows<float>(rows, op.out.cols);

  run_alone(to, [=] { pairs.fill(op, *count); });
  lower(GatherOp<float>{op.in, pairs.tokens, inputs}, to);
  lower(ClearOp{results}, to);
  lower(ExpertsOp{inputs, results, pairs.experts, pairs.weights, op.gate_up, op.down}, to);
  to.for_rows(op.out.rows, {reads(pairs.ranges), any_row(reads(results)), writes(op.out)},
              [=](int token, int /*member*/) {
                float* const out = op.out.row(token);
                for (int pair = pairs.ranges.row(token)[0]; pair < pairs.ranges.row(token)[1]; ++pair) {
                  std::transform(out, out + op.out.cols, results.row(pair), out, std::plus());
                }
              });
}

}  // namespace talus::cpu
