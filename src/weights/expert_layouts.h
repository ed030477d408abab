#pragma once

#include <string>

#include "weights/tensor_source.h"

namespace talus {

struct ExpertsShape {
  int count;
  int width;
  int hidden_size;
};

// Reads one layer's experts in whichever of these layouts the layer has:
//   separate    expert i is the module MODULE.i, with a module for each projection
//   stacked     MODULE.gate_up_proj is [count][gate's rows, then up's][hidden], and MODULE.down_proj is
//               [count][hidden][width], as transformers 5 saves them
//   transposed  the same with the last two axes swapped, as Qwen3-VL is published
class ExpertReader {
 public:
  enum class Projection { gate, up, down };

  ExpertReader(TensorSource& tensors, std::string module, const ExpertsShape& shape);

  // As [outputs][inputs]. `separate_name` is the projection's name in the separate layout, such as "w1".
  StoredMatrix read(int expert, Projection projection, std::string_view separate_name) const;

 private:
  enum class Layout { separate, stacked, transposed };

  std::string stack_name(bool down) const { return module_ + (down ? ".down_proj" : ".gate_up_proj"); }
  Layout find_layout() const;

  TensorSource& tensors_;
  std::string module_;
  ExpertsShape shape_;
  Layout layout_;
};

}  // namespace talus
