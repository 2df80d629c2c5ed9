#include "cpu/model/features.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <unistd.h>

#include <array>
#ifdef __linux__
#include <sys/syscall.h>
#endif
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace tilemul::cpu {

#if defined(__x86_64__)
namespace {

bool can_use_amx() {
#ifdef __linux__
  std::array<unsigned, 4> leaf{};
  __get_cpuid_count(7, 0, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  constexpr unsigned kTilesAndBFloat16 = 1U << 24U | 1U << 22U;
  // Linux lends the matrix registers on request, unless a signal stack is too small for them.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return (leaf[3] & kTilesAndBFloat16) == kTilesAndBFloat16 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace

Features detect_features() {
  __builtin_cpu_init();
  std::array<unsigned, 4> leaf{};
  __get_cpuid(1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  Features features = 0;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (leaf[2] & bit_F16C) != 0)
    features |= kAvx2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    features |= kAvx512;
  }
  if (__builtin_cpu_supports("avx512bf16")) features |= kAvx512Bf16;
  if (__builtin_cpu_supports("avx512vnni")) features |= kAvx512Vnni;
  // Older compilers have no name for it.
  leaf = {};
  __get_cpuid_count(7, 1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  if ((leaf[0] >> 4U & 1U) != 0) features |= kAvxVnni;
  if (can_use_amx()) features |= kAmxBf16;
  return features;
}
#elif defined(__aarch64__)
Features detect_features() {
#if defined(__ARM_FEATURE_DOTPROD)
  return kNeon | kNeonDot;
#elif defined(__linux__)
  return kNeon | ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? kNeonDot : 0);
#else
  return kNeon;
#endif
}
#else
Features detect_features() { return 0; }
#endif

}  // namespace tilemul::cpu
