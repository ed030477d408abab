#include "backends/cpu/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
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
TALUS_DECLARE_KERNELS(avxvnni)
TALUS_DECLARE_KERNELS(avx512bw)
TALUS_DECLARE_KERNELS(avx512)
TALUS_DECLARE_KERNELS(neon)

namespace avx512bf16 {
Kernels with_bf16_products(const Kernels& avx512);
}  // namespace avx512bf16

namespace {

using KernelSets = std::vector<const Kernels*>;

// The build defines TALUS_HAS_ and the name for each set that it compiled.
#if defined(__x86_64__)
// Clang 14 has no name for it in __builtin_cpu_supports.
[[maybe_unused]] bool has_avx_vnni() {
  unsigned features[4] = {};
  __get_cpuid_count(7, 1, &features[0], &features[1], &features[2], &features[3]);
  return (features[0] & bit_AVXVNNI) != 0;
}

KernelSets native_kernels() {
  // Every CPU with AVX2 and FMA also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
  KernelSets sets;
  [[maybe_unused]] const bool has_avx512 =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
#ifdef TALUS_HAS_AVX512
  if (has_avx512 && __builtin_cpu_supports("avx512vnni")) sets.push_back(&avx512::kKernels);
#endif
#ifdef TALUS_HAS_AVX512BF16
  if (!sets.empty() && __builtin_cpu_supports("avx512bf16")) {
    static const Kernels with_bf16 = avx512bf16::with_bf16_products(avx512::kKernels);
    // Intel's cores are reported to multiply bfloat16 more slowly than 16-bit integers, which are also more accurate.
    sets.insert(__builtin_cpu_is("intel") ? sets.end() : sets.begin(), &with_bf16);
  }
#endif
#ifdef TALUS_HAS_AVX512BW
  if (has_avx512) sets.push_back(&avx512bw::kKernels);
#endif
#ifdef TALUS_HAS_AVXVNNI
  if (has_avx_vnni()) sets.push_back(&avxvnni::kKernels);
#endif
  sets.push_back(&avx2::kKernels);
  return sets;
}
#elif defined(__aarch64__)
KernelSets native_kernels() {
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? KernelSets{&neon::kKernels} : KernelSets{};
}
#else
KernelSets native_kernels() { return {}; }
#endif

KernelSets& offered_kernels() {
  static KernelSets sets;
  return sets;
}

}  // namespace

std::vector<const Kernels*> runnable_kernels() {
  KernelSets sets = native_kernels();
  sets.push_back(&generic::kKernels);
  sets.insert(sets.end(), offered_kernels().begin(), offered_kernels().end());
  return sets;
}

void offer_kernels(const Kernels& kernels) { offered_kernels().push_back(&kernels); }

const Kernels& select_kernels(const std::string& isa) {
  std::string names;
  for (const Kernels* kernels : runnable_kernels()) {
    if (isa.empty() || isa == kernels->name) return *kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels->name);
  }
  fail("--cpu-isa {} is not available; this CPU runs {}", isa, names);
}

}  // namespace talus::cpu
