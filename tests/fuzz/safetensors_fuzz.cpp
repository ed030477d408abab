#include <cstdint>
#include <cstdlib>

#include "base/error.h"
#include "weights/safetensors.h"

// Any file is either refused with an Error or yields tensors that lie inside it.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto file = std::as_bytes(std::span(data, size));
  try {
    for (const auto& [name, tensor] : talus::parse_safetensors(file, "input")) {
      const bool inside = tensor.bytes.begin() >= file.begin() && tensor.bytes.end() <= file.end();
      if (!inside || tensor.elements() > tensor.bytes.size()) std::abort();
    }
  } catch (const talus::Error&) {
    return 0;
  }
  return 0;
}
