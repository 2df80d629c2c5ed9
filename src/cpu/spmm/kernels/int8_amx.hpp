#pragma once

// Slabs times quantised tokens, on AMX. 2×2 matrix registers hold a segment's sums for 32 tokens.
//
// The vector units take twice as long to scale those sums as the matrix unit takes to multiply one
// slab, and can begin only long after the last product. So three segments are in flight:
//
//     matrix unit    store n−1, multiply n     store n, multiply n+1
//     vector units   scale n−2                 scale n−1
//
// The processor looks only about one product ahead, so the code interleaves the two kinds of work.

#include "cpu/simd/amx.hpp"
#include "cpu/simd/avx512.hpp"
#include "cpu/slab_limits.hpp"
#include "cpu/spmm/kernels/int8.hpp"

namespace tilemul::cpu::kernels {
namespace {

// Prefetches a hint's rows into the L2 cache, one for each slab. A row is kSlabSumsStride bytes.
struct SlabPrefetcher {
  explicit SlabPrefetcher(const PrefetchHint& hint) : left(hint) {}

  template <int kTurn, int kTurns>
  [[gnu::always_inline]] void take_turn() {
    constexpr int kLines = kSlabSumsStride / kCacheLine / kTurns;
    if (left.rows == 0) return;
    unrolled<kLines>(
        [&](int i) { __builtin_prefetch(left.first + (kTurn * kLines + i) * kCacheLine, 0, 2); });
    if (kTurn + 1 == kTurns) {
      left.first += left.stride;
      --left.rows;
    }
  }

  PrefetchHint left;
};

// Restores the zeros of the band's next segment, and advances `band` past it.
[[gnu::noinline]] void expand(CompressedBand& band, const SlabSegment& segment) {
  // Far enough ahead to hide the latency of memory.
  constexpr Index kUnitsAhead = 1024;
  auto [masks, units, to] = band;
  for (const std::byte* end = to + bytes_of_segment(segment.count); to != end;) {
    __builtin_prefetch(units + kUnitsAhead, 0, 2);
    unrolled<2>([&](int /*half*/) {
      _mm512_store_si512(to, _mm512_maskz_expandloadu_epi32(*masks, units));
      units += __builtin_popcount(*masks++);
      to += kSlabUnitBytes;
    });
  }
  band = {masks, units, to};
}

// kGroups, 1 or 2, is the number of groups of 16 tokens.
template <int kGroups>
class SlabPipeline {
 public:
  [[gnu::flatten, gnu::noinline]] static void run(const SpmmArgs& given) {
    // The compiler knows that no store changes a local copy.
    const SpmmArgs args = given;
    const Registers registers(kMatrixRegisterSide, kMatrixRegisterSide);
    alignas(kCacheLine) std::byte buffers[2][kSums * kRegisterBytes];
    SlabPipeline pipeline(args);
    CompressedBand band = args.compressed != nullptr ? *args.compressed : CompressedBand{};
    if (band.to != nullptr) expand(band, args.slab_segments[0]);
    // Two more rounds store and scale the last segments.
    for (Index n = 0; n < args.num_segments + 2; ++n) {
      if (band.to != nullptr && n + 1 < args.num_segments) expand(band, args.slab_segments[n + 1]);
      std::byte* const spill = n > 0 && n <= args.num_segments ? buffers[(n + 1) % 2] : nullptr;
      if (n >= 2) pipeline.begin_scaling(args, args.slab_segments[n - 2], buffers[n % 2]);
      const int slabs = n < args.num_segments ? args.slab_segments[n].count : 0;
      const SlabSegment& segment = args.slab_segments[n < args.num_segments ? n : 0];
      const std::byte* span = args.dense + segment.span * bytes_of_span(args.terms);
      for (Index at = 0; args.values_ahead > 0 && at < bytes_of_segment(slabs); at += kCacheLine)
        __builtin_prefetch(pipeline.values_ + args.values_ahead * kSlabBytes + at, 0, 2);
      switch (slabs) {
        case 0:
          pipeline.multiply<0>(segment, span, spill);
          break;
        case 1:
          pipeline.multiply<1>(segment, span, spill);
          break;
        case 2:
          pipeline.multiply<2>(segment, span, spill);
          break;
        case 3:
          pipeline.multiply<3>(segment, span, spill);
          break;
        default:
          pipeline.multiply<kMostSlabsInSpan>(segment, span, spill);
      }
    }
  }

 private:
  using Registers = simd::MatrixRegisters;
  static constexpr int kSums = 2 * kGroups;
  static constexpr int kVectors = kSums * kMatrixRegisterSide;
  static constexpr Index kRowBytes = Registers::kRowBytes;
  static constexpr Index kRegisterBytes = kMatrixRegisterSide * kRowBytes;

  explicit SlabPipeline(const SpmmArgs& args)
      : pitch_(args.terms),
        group_bytes_(args.dense_stride),
        values_(args.values),
        scaled_values_(args.values),
        output_(args.hints[0]),
        next_values_(args.hints[1]) {}

  [[gnu::always_inline]] void begin_scaling(const SpmmArgs& args, const SlabSegment& segment,
                                            const std::byte* exact) {
    exact_ = exact;
    scales_ = args.dense + segment.span * bytes_of_span(pitch_) + kTokensTogether * pitch_;
    sums_ = args.sums + segment.strip * kSlabRows * sizeof(float);
    is_first_ = segment.is_first;
    unrolled<2>([&](int half) {
      present_[half] = static_cast<__mmask16>(segment.present >> half * kHalfSlabRows);
      weight_sums_[half] = _mm512_and_si512(
          _mm512_loadu_si512(scaled_values_ + segment.count * kSlabBytes + half * kRowBytes),
          _mm512_set1_epi32(0xffff));
    });
    scaled_values_ += bytes_of_segment(segment.count);
  }

  // Multiplies a segment of kSlabs slabs, in turns of one matrix product each. The previous
  // segment's sums are stored to `spill`, unless that is null.
  template <int kSlabs, int kTurn = 0>
  [[gnu::always_inline]] void multiply(const SlabSegment& segment, const std::byte* span,
                                       std::byte* spill) {
    constexpr int kTurns = kSums * (kSlabs == 0 ? 1 : kSlabs);
    constexpr int kSlab = kTurn / kSums;
    constexpr int kSum = kTurn % kSums;
    const auto load_tokens = [&]<int kGroup>(Constant<kGroup>) {
      Registers::load<Registers::kLhs + kGroup>(
          span + kGroup * group_bytes_ + segment.columns[kSlab] * kSlabTerms, pitch_);
    };
    if constexpr (kSlabs > 0) {
      // With two groups, an operand register is reloaded as soon as its last product has started.
      if constexpr (kSum == 0 || kSum == 3) load_tokens(Constant<kSum / 2>{});
      if constexpr (constexpr int kHalf = kSum + 1 - kGroups; kHalf == 0 || kHalf == 1) {
        Registers::load_once<Registers::kRhs + kHalf>(
            values_ + kSlab * kSlabBytes + kHalf * kHalfSlabBytes, kRowBytes);
      }
    }
    // The second group therefore lags: it multiplies a slab in the first two turns of the next.
    if constexpr (kGroups == 2) {
      if (kSum < 2 ? kSlab > 0 || lags_ : kSlabs > 0) add_product<(kSum + 2) % kSums>();
    }
    if constexpr (kSlab == 0) {
      if (spill != nullptr) Registers::store<kSum>(spill + kSum * kRegisterBytes, kRowBytes);
      Registers::clear<kSum>();
    }
    if constexpr (kSlabs > 0) {
      if constexpr (kGroups == 1) add_product<kSum>();
      output_.take_turn<kSum, kSums>();
      next_values_.take_turn<kSum, kSums>();
    }
    constexpr int kBegin = kVectors * kTurn / kTurns;
    constexpr int kEnd = kVectors * (kTurn + 1) / kTurns;
    if (exact_ != nullptr) is_first_ ? scale<true, kBegin, kEnd>() : scale<false, kBegin, kEnd>();
    if constexpr (kTurn + 1 < kTurns) {
      multiply<kSlabs, kTurn + 1>(segment, span, spill);
    } else {
      values_ += bytes_of_segment(kSlabs);
      lags_ = kSlabs > 0;
    }
  }

  template <int kSum>
  [[gnu::always_inline]] static void add_product() {
    Registers::add_byte_product<kSum, Registers::kLhs + kSum / 2, Registers::kRhs + kSum % 2>();
  }

  // Scales vectors [kVector, kEnd) of the stored sums. Each holds 16 rows of one token.
  template <bool kIsFirst, int kVector, int kEnd>
  [[gnu::always_inline]] void scale() const {
    constexpr int kGroup = kVector / kMatrixRegisterSide / 2;
    constexpr int kHalf = kVector / kMatrixRegisterSide % 2;
    constexpr int kToken = kVector % kMatrixRegisterSide;
    const auto* step = reinterpret_cast<const float*>(scales_ + kGroup * group_bytes_) + kToken;
    std::byte* to =
        sums_ + (kGroup * kTokensTogether + kToken) * kSlabSumsStride + kHalf * kRowBytes;
    __m512i integers = _mm512_load_si512(exact_ + kVector * kRowBytes);
    // The zero point and the weights' sum fit in 16 bits, so one instruction adds their product.
    asm("vpdpwssd %2%{1to16%}, %1, %0"
        : "+v"(integers)
        : "v"(weight_sums_[kHalf]),
          "m"(*reinterpret_cast<const std::int32_t*>(step + kTokensTogether)));
    const __m512 product =
        _mm512_maskz_mul_ps(present_[kHalf], _mm512_cvtepi32_ps(integers), _mm512_set1_ps(*step));
    _mm512_storeu_ps(to, kIsFirst ? product : product + _mm512_loadu_ps(to));
    if constexpr (kVector + 1 < kEnd) scale<kIsFirst, kVector + 1, kEnd>();
  }

  const Index pitch_;
  const Index group_bytes_;
  // The values of the segment being multiplied, and those of the next segment to be scaled.
  const std::byte* values_;
  const std::byte* scaled_values_;
  bool lags_ = false;
  SlabPrefetcher output_;
  SlabPrefetcher next_values_;

  // These describe the segment being scaled. `exact_` is null until there is one.
  const std::byte* exact_ = nullptr;
  const std::byte* scales_ = nullptr;
  std::byte* sums_ = nullptr;
  bool is_first_ = false;
  __mmask16 present_[2]{};
  __m512i weight_sums_[2]{};
};

}  // namespace

static void multiply_slab_matrices(const SpmmArgs& args) {
  args.tokens > kTokensTogether ? SlabPipeline<2>::run(args) : SlabPipeline<1>::run(args);
}

static double spin_byte_matrices(Index rounds) {
  using Registers = simd::MatrixRegisters;
  constexpr int kSide = kMatrixRegisterSide;
  const Registers registers(kSide, kSide);
  for (Index round = 0; round < rounds; ++round) {
    Registers::add_byte_product<0, Registers::kLhs, Registers::kRhs>();
    Registers::add_byte_product<1, Registers::kLhs, Registers::kRhs + 1>();
    Registers::add_byte_product<2, Registers::kLhs + 1, Registers::kRhs>();
    Registers::add_byte_product<3, Registers::kLhs + 1, Registers::kRhs + 1>();
  }
  return static_cast<double>(rounds) * Registers::kSums * kSide * kSide * kSide;
}

}  // namespace tilemul::cpu::kernels
