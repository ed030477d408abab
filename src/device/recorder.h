#pragma once

#include <functional>

#include "device/bump_allocator.h"
#include "device/device.h"

namespace talus {

// What layers submit their ops to, and take their tensors from. The sink decides whether a call is launched, kept for
// a graph, or dropped because only the workspace is being measured.
class Recorder {
 public:
  using Sink = std::function<void(const Call&)>;

  // Gives back, when it ends, the workspace taken since it began.
  class Scope {
   public:
    explicit Scope(Recorder& recorder) : workspace_(recorder.workspace_), start_(workspace_.used()) {}
    ~Scope() { workspace_.rewind(start_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    BumpAllocator& workspace_;
    size_t start_;
  };

  Recorder(const Device& device, std::byte* workspace, Sink sink)
      : device_(device), workspace_(workspace), sink_(std::move(sink)) {}

  // These start with any bits.
  Tensor tensor(Rows rows, int cols, DType dtype) { return workspace_.take_tensor(rows, cols, dtype); }
  Tensor activations(Rows rows, int cols) { return tensor(rows, cols, device_.activation_dtype()); }

  // `name` is a string literal, for profiles. An op that the device can run neither whole nor decomposed is an Error.
  void submit(const char* name, const Op& op);

  size_t peak_bytes() const { return workspace_.peak(); }

 private:
  const Device& device_;
  BumpAllocator workspace_;
  Sink sink_;
};

}  // namespace talus
