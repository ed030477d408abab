#pragma once

#include <memory>

#include "device/device.h"

namespace talus {

// Plain loops on one thread, with float32 storage and double sums: what the other back ends are tested against.
std::unique_ptr<Device> make_reference_device(const DeviceOptions& options);

}  // namespace talus
