#include "backends/cpu/isa.h"

#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "base/error.h"

#define TALUS_DECLARE_KERNELS(isa) \
  namespace isa {                  \
  extern const Kernels kKernels;   \
  }

namespace talus::cpu {

TALUS_DECLARE_KERNELS(generic)
TALUS_DECLARE_KERNELS(avx2)
TALUS_DECLARE_KERNELS(avx512)
TALUS_DECLARE_KERNELS(neon)

#if defined(__x86_64__) && !defined(TALUS_WITHOUT_AVX512)
namespace avx512bf16 {

void multiply_bf16(const PanelProduct& product);
double spin_bf16(int steps);

// BF16 adds one instruction, which only one product uses. Every other kernel is avx512's own.
static const Kernels& combined_kernels() {
  static const Kernels combined = [] {
    Kernels kernels = avx512::kKernels;
    kernels.name = "avx512bf16";
    kernels.multiply_bf16 = multiply_bf16;
    kernels.spin_float = spin_bf16;
    return kernels;
  }();
  return combined;
}

}  // namespace avx512bf16
#endif

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> tables;
#if defined(__x86_64__)
  // Every CPU with AVX2 and FMA also has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifndef TALUS_WITHOUT_AVX512
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vnni");
  if (has_avx512 && __builtin_cpu_supports("avx512bf16")) tables.push_back(&avx512bf16::combined_kernels());
  if (has_avx512) tables.push_back(&avx512::kKernels);
#endif
  if (has_avx2) tables.push_back(&avx2::kKernels);
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) tables.push_back(&neon::kKernels);
#endif
  tables.push_back(&generic::kKernels);
  return tables;
}

const Kernels& select_kernels(const std::string& isa) {
  std::string names;
  for (const Kernels* kernels : runnable_kernels()) {
    if (isa.empty() || isa == kernels->name) return *kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels->name);
  }
  fail("--cpu-isa {} is not available; this CPU runs {}", isa, names);
}

}  // namespace talus::cpu
