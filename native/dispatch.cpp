#include "dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace glassformer {

// clang-format off
namespace avx512 { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace neon { extern const Kernels kernels; }
namespace baseline { extern const Kernels kernels; }
namespace avx512_vnni { extern const Format int8; }
namespace avx_vnni { extern const Format int8; }
namespace avx2_bytes { extern const Format int8; }
namespace neon_dot { extern const Format int8; }
// clang-format on

namespace {

[[maybe_unused]] Kernels with_int8(Kernels kernels, const char* name, const Format& int8) {
  kernels.name = name;
  kernels.int8 = int8;
  return kernels;
}

#if defined(__x86_64__)

struct Features {
  bool avx2 = false, avx_vnni = false, avx512 = false, avx512_vnni = false;
};

// An instruction set is usable when the processor has it and the system saves its registers.
Features detect() {
  unsigned eax, ebx, ecx, edx, saved, saved_high;
  constexpr unsigned kBasics = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & kBasics) != kBasics) return {};
  if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return {};
  __asm__("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6, kAvxVnni = 1 << 4;
  Features has;
  has.avx2 = (ebx & bit_AVX2) && (saved & kYmmState) == kYmmState;
  has.avx512 =
      has.avx2 && (ebx & bit_AVX512F) && (ebx & bit_AVX512BW) && (saved & kZmmState) == kZmmState;
  has.avx512_vnni = has.avx512 && (ecx & bit_AVX512VNNI);
  has.avx_vnni =
      has.avx2 && eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & kAvxVnni);
#if defined(GLASSFORMER_EMULATE_X86)
  has.avx_vnni = has.avx512 = has.avx512_vnni = has.avx2;
#endif
  return has;
}

#elif defined(__aarch64__)

[[maybe_unused]] bool has_dot_product() {
#if defined(__APPLE__)
  int has = 0;
  size_t size = sizeof has;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &has, &size, nullptr, 0) == 0 && has;
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}

#endif

std::vector<Kernels> find_kernels() {
  std::vector<Kernels> found;
#if defined(__x86_64__)
  const Features has = detect();
  if (has.avx512_vnni)
    found.push_back(with_int8(avx512::kernels, "avx512_vnni", avx512_vnni::int8));
  if (has.avx512) found.push_back(avx512::kernels);
#if defined(GLASSFORMER_HAS_AVX_VNNI)
  if (has.avx_vnni) found.push_back(with_int8(avx2::kernels, "avx_vnni", avx_vnni::int8));
#endif
  if (has.avx2) found.push_back(avx2::kernels);
  if (has.avx2) found.push_back(with_int8(avx2::kernels, "avx2_bytes", avx2_bytes::int8));
#elif defined(__aarch64__)
  if (has_dot_product()) found.push_back(with_int8(neon::kernels, "neon_dot", neon_dot::int8));
  found.push_back(neon::kernels);
#endif
  found.push_back(baseline::kernels);
  return found;
}

}  // namespace

const std::vector<Kernels>& runnable_kernels() {
  static const std::vector<Kernels> found = find_kernels();
  return found;
}

}  // namespace glassformer
