#pragma once

#include "device/options.h"

namespace talus::cuda {

// A kernel that only reads, and a large cuBLASLt product: in bfloat16, or in float32 if that is the precision.
Roofline measure_gpu_roofline(const DeviceOptions& options);

}  // namespace talus::cuda
