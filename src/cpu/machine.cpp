#include "cpu/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "matrix/support.hpp"
#include "support/threads.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif
#endif

namespace tilemul {
namespace cpu {
namespace {

#if defined(__x86_64__)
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
#endif

std::vector<Isa> detect_isas() {
  std::vector<Isa> isas{Isa::portable};
#if defined(__x86_64__)
  __builtin_cpu_init();
  std::array<unsigned, 4> leaf{};
  __get_cpuid(1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  const bool has_f16c = (leaf[2] & bit_F16C) != 0;
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c)) return isas;
  isas.push_back(Isa::avx2);
  if (!(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))) {
    return isas;
  }
  isas.push_back(Isa::avx512);
  if (__builtin_cpu_supports("avx512bf16") || kAvx512PairKernels.needs == Isa::avx512) {
    isas.push_back(Isa::avx512bf16);
  }
  if (can_use_amx()) isas.push_back(Isa::amx);
#elif defined(__aarch64__)
  isas.push_back(Isa::neon);
#endif
  return isas;
}

const std::vector<Isa>& isas() {
  static const std::vector<Isa> detected = detect_isas();
  return detected;
}

void check_available(Isa isa, std::string_view asker) {
  if (std::find(isas().begin(), isas().end(), isa) != isas().end()) return;
  std::vector<std::string_view> known;
  for (const Isa other : isas()) known.push_back(name(other));
  fail<ArgumentError>(asker, " asks for ", name(isa), ", which this CPU lacks; it has ",
                      joined(known));
}

Isa default_isa() {
  const char* forced = std::getenv("TILEMUL_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (forced == nullptr || *forced == '\0') return isas().back();
  Isa isa{};
  try {
    isa = parse_isa(forced);
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("TILEMUL_ISA: ", error.what());
  }
  check_available(isa, "TILEMUL_ISA");
  return isa;
}

// Asked once: under a hypervisor, each query traps.
const Target& with_cache_sizes() {
  static const Target target = [] {
    Target found;
#ifdef _SC_LEVEL1_DCACHE_SIZE
    if (const Index bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) found.l1_bytes = bytes;
    if (const Index bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) found.l2_bytes = bytes;
#endif
    return found;
  }();
  return target;
}

}  // namespace

KernelChoice kernels_for(Isa isa, DType dtype) {
  check_available(isa, "the target");
  const Kernels* kernels = &kPortableKernels;
  const PairKernels* pairs = nullptr;
#if defined(__x86_64__)
  if (isa == Isa::avx2) kernels = &kAvx2Kernels;
  if (isa == Isa::avx512 || isa == Isa::avx512bf16 || isa == Isa::amx) kernels = &kAvx512Kernels;
  if (isa == Isa::avx512bf16 && dtype == DType::bfloat16) pairs = &kAvx512PairKernels;
  if (isa == Isa::amx && dtype == DType::bfloat16) pairs = &kAmxKernels;
#elif defined(__aarch64__)
  if (isa == Isa::neon) kernels = &kNeonKernels;
#endif
  return {kernels, dtype == DType::float64 ? &kernels->float64 : &kernels->float32, pairs,
          pairs != nullptr && pairs->needs == Isa::amx};
}

void check_target(const Target& target) {
  const Target real = Target::cpu(target.tiles, target.isa);
  if (target.vector_bytes != real.vector_bytes ||
      target.vector_registers != real.vector_registers) {
    fail<ArgumentError>("the target's vectors are not those of ", name(target.isa),
                        "; make it with Target::cpu");
  }
  if (std::min(target.l1_bytes, target.l2_bytes) < 1 ||
      std::max(target.l1_bytes, target.l2_bytes) > kMaxSide) {
    fail<ArgumentError>("the target's cache sizes must be from 1 to ", kMaxSide, " bytes");
  }
}

Target host_of(const Target& target) {
  Target host = target;
  if (target.chip) host.tiles = std::min(target.tiles, available_threads());
  host.chip.reset();
  return host;
}

}  // namespace cpu

std::vector<Isa> available_isas() { return cpu::isas(); }

Target Target::cpu(std::optional<int> threads, std::optional<Isa> isa) {
  check_between("threads", threads.value_or(1), 1, kMaxTiles);
  Target target = cpu::with_cache_sizes();
  target.tiles = threads ? *threads : std::min(available_threads(), kMaxTiles);
  target.isa = isa ? *isa : cpu::default_isa();
  target.insists_on_isa = isa.has_value();
  const cpu::Kernels& kernels = *cpu::kernels_for(target.isa, DType::float32).kernels;
  target.vector_bytes = kernels.vector_bytes;
  target.vector_registers = kernels.vector_registers;
  return target;
}

}  // namespace tilemul
