#include <algorithm>
#include <string_view>

#include "backends/cpu/isa.h"

namespace talus::cpu {

namespace emulated_avxvnni {
extern const Kernels kKernels;
}  // namespace emulated_avxvnni

namespace emulated_avx512bw {
extern const Kernels kKernels;
}  // namespace emulated_avx512bw

namespace emulated_avx512 {
extern const Kernels kKernels;
}  // namespace emulated_avx512

namespace emulated_avx512bf16 {
Kernels with_bf16_products(const Kernels& avx512);
}  // namespace emulated_avx512bf16

namespace {

bool host_runs(std::string_view name) {
  return std::ranges::any_of(runnable_kernels(), [&](const Kernels* kernels) { return kernels->name == name; });
}

bool offer_what_the_host_lacks() {
  __builtin_cpu_init();  // this runs before main
  if (!host_runs("avx2")) return false;
  static const Kernels with_bf16 = emulated_avx512bf16::with_bf16_products(emulated_avx512::kKernels);
  for (const Kernels* kernels :
       {&emulated_avxvnni::kKernels, &emulated_avx512bw::kKernels, &emulated_avx512::kKernels, &with_bf16}) {
    const std::string_view name = kernels->name;
    if (!host_runs(name.substr(name.find('_') + 1))) offer_kernels(*kernels);
  }
  return true;
}

[[maybe_unused]] const bool kOffered = offer_what_the_host_lacks();

}  // namespace
}  // namespace talus::cpu
