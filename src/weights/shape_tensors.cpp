#include "weights/slice.h"
#include "weights/tensor_source.h"

namespace talus {
namespace {

class ShapeTensors final : public TensorSource {
 public:
  ShapeTensors(const WeightFormat& format, bool tied_head, const PublishedQuantization& quantization)
      : dummy_(make_dummy_tensors(format, tied_head, quantization)), quantization_(quantization) {}

  // Dummy weights imitate block-scaled FP8 and MXFP4, and a plan should be what they then take.
  StoredLinear linear(const std::string& module, int rows, int cols, bool bias) override {
    WeightFormat format = dummy_->linear(module, 1, 1, false).weight.format;
    if (!format.quantized()) format = quantization_.expected_format(module, cols).value_or(format);
    return {shape_only_matrix(format, rows, cols), std::vector<float>(bias ? rows : 0, 1)};
  }

  bool has_module(const std::string& module) const override { return dummy_->has_module(module); }
  std::vector<float> floats(const std::string& name, const std::vector<int64_t>& shape) override {
    return dummy_->floats(name, shape);
  }
  size_t stored_bytes() const override { return 0; }

 private:
  std::unique_ptr<TensorSource> dummy_;
  PublishedQuantization quantization_;
};

}  // namespace

std::unique_ptr<TensorSource> make_shape_tensors(const WeightFormat& format, bool tied_head,
                                                 const PublishedQuantization& quantization) {
  return std::make_unique<ShapeTensors>(format, tied_head, quantization);
}

}  // namespace talus
