#include "dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace glassformer {

// clang-format off
namespace avx512 { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace neon { extern const Kernels kernels; }
namespace baseline { extern const Kernels kernels; }
// clang-format on

#if defined(__x86_64__)
namespace {

struct Features {
  bool avx2 = false, avx512 = false;
};

// An instruction set is usable when the processor has it and the system saves its registers.
Features detect() {
  unsigned eax, ebx, ecx, edx;
  constexpr unsigned kBasics = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & kBasics) != kBasics) return {};
  if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return {};
  unsigned saved;
  __asm__("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6;
  const bool avx2 = (ebx & bit_AVX2) && (saved & kYmmState) == kYmmState;
  return {avx2,
          avx2 && (ebx & bit_AVX512F) && (ebx & bit_AVX512BW) && (saved & kZmmState) == kZmmState};
}

}  // namespace
#endif

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  const Features cpu = detect();
#if defined(GLASSFORMER_EMULATE_AVX512)
  if (cpu.avx2) found.push_back(&avx512::kernels);
#else
  if (cpu.avx512) found.push_back(&avx512::kernels);
#endif
  if (cpu.avx2) found.push_back(&avx2::kernels);
#elif defined(__aarch64__)
  found.push_back(&neon::kernels);
#endif
  found.push_back(&baseline::kernels);
  return found;
}

}  // namespace glassformer
