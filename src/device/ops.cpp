#include "device/ops.h"

namespace talus {

Operands operands_of(Op& op) {
  return std::visit([](auto& typed) { return operands_of(typed); }, op);
}

const char* name_of(const Op& op) {
  return std::visit([]<class AnyOp>(const AnyOp& /*typed*/) { return AnyOp::kName; }, op);
}

bool is_32_bit(Op op) {
  return std::ranges::all_of(operands_of(op).tensors, [](const auto& use) { return size_of(use.tensor.dtype) == 4; });
}

}  // namespace talus
