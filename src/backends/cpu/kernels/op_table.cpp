#include "backends/cpu/kernels/entry_points.h"
#include "cpu_op_kernels.h"  // written by CMake: includes every file of kernels/ops/
#include "device/ops.h"

// Finds each op's kernel among the files of kernels/ops/. For an op whose rows are independent, a file defines
//
//   void run_row(const SomeOp& op, int row);
//
// and the op then fuses with the row ops around it. An op that divides its work in another way defines
//
//   int count_items(const SomeOp& op);       // called at each run, so it may read live row counts and metadata
//   size_t scratch_bytes(const SomeOp& op);  // optional: what each thread needs, from shapes alone
//   void run_item(const SomeOp& op, int item, std::byte* scratch);
//
// Rows and items run on any thread, in any order. Of the shared headers' functions, a kernel calls only those marked
// TALUS_PORTABLE (see simd/simd.h).
namespace talus::cpu::TALUS_ISA {
namespace {

template <class AnyOp>
constexpr OpKernel find_op_kernel() {
  using Typed = const AnyOp*;
  OpKernel kernel{};
  if constexpr (requires(Typed op) { run_row(*op, 0); }) {
    kernel.run_row = [](const void* op, int row) { run_row(*static_cast<Typed>(op), row); };
  }
  if constexpr (requires(Typed op) { count_items(*op); }) {
    kernel.count_items = [](const void* op) -> int { return count_items(*static_cast<Typed>(op)); };
    kernel.run_item = [](const void* op, int item, std::byte* scratch) {
      run_item(*static_cast<Typed>(op), item, scratch);
    };
  }
  if constexpr (requires(Typed op) { scratch_bytes(*op); }) {
    kernel.scratch_bytes = [](const void* op) -> size_t { return scratch_bytes(*static_cast<Typed>(op)); };
  }
  return kernel;
}

template <class Variant>
struct OpTable;

template <class... Ops>
struct OpTable<std::variant<Ops...>> {
  static constexpr OpKernel kEntries[] = {find_op_kernel<Ops>()...};
};

}  // namespace

const OpKernel& op_kernel(size_t index_in_op_variant) { return OpTable<Op>::kEntries[index_in_op_variant]; }

}  // namespace talus::cpu::TALUS_ISA
