#pragma once

#include <memory>

#include "device/device.h"

namespace talus {

std::unique_ptr<Device> make_cpu_device(const DeviceOptions& options);

Roofline measure_cpu_roofline(const DeviceOptions& options);

}  // namespace talus
