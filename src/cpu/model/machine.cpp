#include "cpu/model/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <span>

#include "cpu/model/features.hpp"
#include "matrix/support.hpp"
#include "support/threads.hpp"

namespace tilemul {
namespace cpu {

// From the files of isa/.
extern const KernelTable kPortableKernels, kAvx2Kernels, kAvx512Kernels, kAvx512Bf16Kernels,
    kAmxKernels, kNeonKernels;
extern const KernelTable kPortableInt8Kernels, kAvx2Int8Kernels, kAvxVnniKernels,
    kAvx512Int8Kernels, kAvx512VnniKernels, kAmxInt8Kernels, kNeonInt8Kernels, kNeonDotKernels;
extern const GemmTable kPortableGemms, kAvx2Gemms, kAvx512Gemms, kAvx512Bf16Gemms, kAmxGemms,
    kNeonGemms;
extern const PrimitivesByType kPortablePrimitives, kAvx2Primitives, kAvx512Primitives,
    kNeonPrimitives;
extern const PairKernels kAvx512Bf16Pairs, kAmxPairs;

namespace {

// A target names one entry. It runs the kernels of every entry that has the same primitives, and so
// the same vector width, if the CPU has the features that the entry `needs`. Features that the
// named entry `leaves_out` count as missing.
struct InstructionSet {
  Isa isa;
  Features needs;
  Features leaves_out;
  const PrimitivesByType* primitives;
  const KernelTable* kernels;
  const GemmTable* gemms = nullptr;
  const PairKernels* pairs = nullptr;
};

// The fastest comes last. AMX leaves out AVX-512's bfloat16 dot products, which are slower than
// float32 on CPUs with AMX.
constexpr std::array kInstructionSets{
#ifdef TILEMUL_HAS_PORTABLE
    InstructionSet{Isa::portable, 0, 0, &kPortablePrimitives, &kPortableKernels, &kPortableGemms},
#endif
#ifdef TILEMUL_HAS_AVX2
    InstructionSet{Isa::avx2, kAvx2, 0, &kAvx2Primitives, &kAvx2Kernels, &kAvx2Gemms},
#endif
#ifdef TILEMUL_HAS_AVX512
    InstructionSet{Isa::avx512, kAvx2 | kAvx512, kAvx512Bf16 | kAmxBf16, &kAvx512Primitives,
                   &kAvx512Kernels, &kAvx512Gemms},
    InstructionSet{Isa::avx512bf16, kAvx2 | kAvx512 | kAvx512Bf16, kAmxBf16, &kAvx512Primitives,
                   &kAvx512Bf16Kernels, &kAvx512Bf16Gemms, &kAvx512Bf16Pairs},
    InstructionSet{Isa::amx, kAvx2 | kAvx512 | kAmxBf16, kAvx512Bf16, &kAvx512Primitives,
                   &kAmxKernels, &kAmxGemms, &kAmxPairs},
#endif
#ifdef TILEMUL_HAS_NEON
    InstructionSet{Isa::neon, kNeon, 0, &kNeonPrimitives, &kNeonKernels, &kNeonGemms},
#endif
};

// The int8 kernels. A target cannot name these entries, and gets them by the rule above.
constexpr std::array kInt8Sets{
#ifdef TILEMUL_HAS_PORTABLE
    InstructionSet{Isa::portable, 0, 0, &kPortablePrimitives, &kPortableInt8Kernels},
#endif
#ifdef TILEMUL_HAS_AVX2
    InstructionSet{Isa::avx2, kAvx2, 0, &kAvx2Primitives, &kAvx2Int8Kernels},
    InstructionSet{Isa::avx2, kAvx2 | kAvxVnni, 0, &kAvx2Primitives, &kAvxVnniKernels},
#endif
#ifdef TILEMUL_HAS_AVX512
    InstructionSet{Isa::avx512, kAvx512, 0, &kAvx512Primitives, &kAvx512Int8Kernels},
    InstructionSet{Isa::avx512, kAvx512 | kAvx512Vnni, 0, &kAvx512Primitives, &kAvx512VnniKernels},
    InstructionSet{Isa::amx, kAvx512 | kAvx512Vnni | kAmxBf16 | kAmxInt8, 0, &kAvx512Primitives,
                   &kAmxInt8Kernels},
#endif
#ifdef TILEMUL_HAS_NEON
    InstructionSet{Isa::neon, kNeon, 0, &kNeonPrimitives, &kNeonInt8Kernels},
    InstructionSet{Isa::neon, kNeon | kNeonDot, 0, &kNeonPrimitives, &kNeonDotKernels},
#endif
};

std::atomic<Features> refused{0};

// Only the first call asks the system.
bool has_matrix_registers() {
  static const bool has_them = request_matrix_registers();
  if (!has_them) refused = kAmxBf16 | kAmxInt8;
  return has_them;
}

bool may_use(const InstructionSet& set) {
  return (set.needs & kAmxBf16) == 0 || has_matrix_registers();
}

bool can_run(const InstructionSet& set, Features left_out = 0) {
  static const Features detected = detect_features();
  return (set.needs & ~(detected & ~left_out)) == 0;
}

const InstructionSet& available(Isa isa, std::string_view asker = "the target") {
  for (const InstructionSet& set : kInstructionSets) {
    if (set.isa == isa && can_run(set)) return set;
  }
  std::vector<std::string_view> known;
  for (const Isa other : available_isas()) known.push_back(name(other));
  fail<ArgumentError>(asker, " asks for ", name(isa), ", which this CPU lacks; it has ",
                      joined(known));
}

DType type_read_by(const SpmmKernel& kernel) { return kernel.weights; }
DType type_read_by(const SddmmKernel& kernel) { return kernel.arithmetic.operand; }

template <class Kernel>
std::vector<const Kernel*> kernels_for(Isa isa, DType dtype,
                                       KernelRows<Kernel> KernelTable::*list) {
  const InstructionSet& named = available(isa);
  std::vector<const Kernel*> found;
  using Sets = std::span<const InstructionSet>;
  for (const InstructionSet& set :
       dtype == DType::int8 ? Sets(kInt8Sets) : Sets(kInstructionSets)) {
    if (set.primitives != named.primitives || !can_run(set, named.leaves_out | refused)) continue;
    for (const Kernel& kernel : std::span((set.kernels->*list).rows, (set.kernels->*list).count)) {
      const DType read = type_read_by(kernel);
      if (read == dtype || read == sum_type(dtype)) found.push_back(&kernel);
    }
  }
  return found;
}

template <class Kernel>
std::string full_name(const Kernel& kernel) {
  return concat(kernel.name, "_", type_read_by(kernel), "_", name(kernel.arithmetic.isa));
}

Isa default_isa() {
  const char* forced = std::getenv("TILEMUL_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (forced == nullptr || *forced == '\0') {
    static const Isa fastest = available_isas().back();
    return fastest;
  }
  Isa isa{};
  try {
    isa = parse_isa(forced);
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("TILEMUL_ISA: ", error.what());
  }
  return available(isa, "TILEMUL_ISA").isa;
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

std::vector<const SpmmKernel*> spmm_kernels(Isa isa, DType dtype) {
  return kernels_for(isa, dtype, &KernelTable::spmm);
}

std::vector<const SddmmKernel*> sddmm_kernels(Isa isa, DType dtype) {
  return kernels_for(isa, dtype, &KernelTable::sddmm);
}

bool is_granted(const Arithmetic& arithmetic) {
  return !arithmetic.in_matrix_registers || has_matrix_registers();
}

void require(const Arithmetic& arithmetic) {
  if (!is_granted(arithmetic)) fail<DeviceError>("the system refuses this process the use of AMX");
}

std::vector<const GemmKernel*> gemm_kernels(Isa isa, DType dtype) {
  const InstructionSet& named = available(isa);
  std::vector<const GemmKernel*> found;
  for (const InstructionSet& set : kInstructionSets) {
    if (set.primitives != named.primitives || !can_run(set, named.leaves_out)) continue;
    for (const GemmKernel& kernel : std::span(set.gemms->rows, set.gemms->count)) {
      if ((kernel.weights == dtype || kernel.weights == sum_type(dtype)) && may_use(set))
        found.push_back(&kernel);
    }
  }
  return found;
}

std::string name_of(const SpmmKernel& kernel) { return full_name(kernel); }
std::string name_of(const SddmmKernel& kernel) { return full_name(kernel); }

const Primitives& primitives_for(Isa isa, DType dtype) {
  const PrimitivesByType& all = *available(isa).primitives;
  if (is_complex(dtype)) return dtype == DType::complex128 ? all.complex128 : all.complex64;
  return dtype == DType::float64 ? all.float64 : all.float32;
}

const PairKernels* pair_kernels_for(Isa isa) {
  const InstructionSet& set = available(isa);
  return may_use(set) ? set.pairs : nullptr;
}

double sharing_slowdown() {
  static const double slowdown = (detect_features() & kMesh) != 0 ? 2 : 1;
  return slowdown;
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

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (const cpu::InstructionSet& set : cpu::kInstructionSets) {
    if (can_run(set)) isas.push_back(set.isa);
  }
  return isas;
}

Target Target::cpu(std::optional<int> threads, std::optional<Isa> isa) {
  check_between("threads", threads.value_or(1), 1, kMaxTiles);
  Target target = cpu::with_cache_sizes();
  target.tiles = threads ? *threads : std::min(available_threads(), kMaxTiles);
  target.isa = isa ? *isa : cpu::default_isa();
  target.insists_on_isa = isa.has_value();
  const cpu::Primitives& primitives = cpu::primitives_for(target.isa, DType::float32);
  target.vector_bytes = primitives.vector_bytes;
  target.vector_registers = primitives.vector_registers;
  return target;
}

}  // namespace tilemul
