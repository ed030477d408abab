#include "backends/factory.h"

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/isa.h"
#include "backends/reference/reference_device.h"
#include "base/error.h"

namespace talus {

std::unique_ptr<Device> make_device(const DeviceOptions& options) {
  if (options.name == "cpu") return make_cpu_device(options);
  if (options.name == "reference") return make_reference_device(options);
  fail("unknown --device {}; the devices are cpu and reference", options.name);
}

std::vector<std::string> supported_cpu_isas() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::runnable_kernels()) names.emplace_back(kernels->name);
  return names;
}

Roofline measure_roofline(const DeviceOptions& options) { return measure_cpu_roofline(options); }

}  // namespace talus
