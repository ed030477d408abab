#include "device/recorder.h"

#include "base/error.h"

namespace talus {

void Recorder::submit(const char* name, const Op& op) {
  // The op's scratch lasts until the scope ends, since neighbours that shared it could not be fused.
  if (device_.supports(op)) return sink_({name, op, workspace_.take<std::byte>(device_.scratch_bytes(op))});

  const auto decompose = [this](const auto& typed) {
    if constexpr (requires { typed.decompose(*this); }) return typed.decompose(*this);
    return false;
  };
  if (!std::visit(decompose, op)) {
    fail("this model needs {} (in {}), which the device cannot run: {}", name_of(op), name, device_.description());
  }
}

}  // namespace talus
