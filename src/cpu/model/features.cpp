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

#ifdef __linux__
constexpr unsigned kTileData = 18;
#endif

Features amx_features() {
#ifdef __linux__
  std::array<unsigned, 4> leaf{};
  __get_cpuid_count(7, 0, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  constexpr int kGetSupported = 0x1021;
  std::uint64_t supported = 0;
  const auto has = [&](unsigned bit) { return (leaf[3] >> bit & 1U) != 0; };
  if (has(24) && syscall(SYS_arch_prctl, kGetSupported, &supported) == 0 &&
      (supported >> kTileData & 1U) != 0) {
    return (has(22) ? kAmxBf16 : 0) | (has(25) ? kAmxInt8 : 0);
  }
#endif
  return 0;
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
    features |= kAvx512 | (__builtin_cpu_is("intel") ? kMesh : 0);
  }
  if (__builtin_cpu_supports("avx512bf16")) features |= kAvx512Bf16;
  if (__builtin_cpu_supports("avx512vnni")) features |= kAvx512Vnni;
  // AVX-VNNI is read from CPUID, since __builtin_cpu_supports lacks it in older compilers.
  leaf = {};
  __get_cpuid_count(7, 1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  if ((leaf[0] >> 4U & 1U) != 0) features |= kAvxVnni;
  return features | amx_features();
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

bool request_matrix_registers() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr int kRequestPermission = 0x1023;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace tilemul::cpu
