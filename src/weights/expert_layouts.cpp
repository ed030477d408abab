#include "weights/expert_layouts.h"

#include "base/error.h"
#include "weights/slice.h"

namespace talus {

ExpertReader::ExpertReader(TensorSource& tensors, std::string module, const ExpertsShape& shape)
    : tensors_(tensors), module_(std::move(module)), shape_(shape), layout_(find_layout()) {}

// Either tensor's matrices may be square, but never both, so together their shapes tell the two orders apart.
ExpertReader::Layout ExpertReader::find_layout() const {
  const std::vector<int64_t> gate_up = tensors_.shape_of(stack_name(false));
  if (gate_up.empty()) return Layout::separate;
  const int64_t width = shape_.width;
  const bool transposed =
      gate_up == std::vector<int64_t>{shape_.count, shape_.hidden_size, 2 * width} &&
      tensors_.shape_of(stack_name(true)) == std::vector<int64_t>{shape_.count, width, shape_.hidden_size};
  return transposed ? Layout::transposed : Layout::stacked;
}

StoredMatrix ExpertReader::read(int expert, Projection projection, std::string_view separate_name) const {
  const bool down = projection == Projection::down;
  const Range outputs{projection == Projection::up ? shape_.width : 0, down ? shape_.hidden_size : shape_.width};
  const Range inputs{0, down ? shape_.width : shape_.hidden_size};
  if (layout_ == Layout::separate) {
    const std::string module = fmt::format("{}.{}.{}", module_, expert, separate_name);
    return tensors_.linear(module, outputs.count, inputs.count, false).weight;
  }
  const int all_outputs = down ? outputs.count : 2 * outputs.count;
  if (layout_ == Layout::stacked) {
    return slice(tensors_.stacked(stack_name(down), {shape_.count, all_outputs, inputs.count}, expert), outputs,
                 inputs);
  }
  const StoredMatrix stored = tensors_.stacked(stack_name(down), {shape_.count, inputs.count, all_outputs}, expert);
  return transpose_codes(slice(stored, inputs, outputs));
}

}  // namespace talus
