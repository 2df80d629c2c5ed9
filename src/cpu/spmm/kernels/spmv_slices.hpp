#pragma once

// The kernel for the slices of spmm/slices.hpp. It needs AVX-512, and gathers that are fast.

#include "cpu/simd/avx512.hpp"
#include "cpu/spmm/kernels/blocks.hpp"

namespace tilemul::cpu::kernels {
namespace {

/// Loads and stores vectors of kSliceRows numbers. Lanes outside the mask touch no memory, and load
/// as zero.
template <class T>
struct SliceOf;

template <>
struct SliceOf<double> {
  using Vec = __m512d;
  static Vec load(__mmask8 lanes, const void* first) { return _mm512_maskz_loadu_pd(lanes, first); }
  static Vec gather(__mmask8 lanes, __m256i at, const void* first) {
    return _mm512_mask_i32gather_pd(Vec{}, lanes, at, first, sizeof(double));
  }
  static Vec gather(__mmask8 lanes, __m512i at, const void* first) {
    return _mm512_mask_i64gather_pd(Vec{}, lanes, at, first, sizeof(double));
  }
  static void scatter(__mmask8 lanes, __m256i at, void* first, Vec values) {
    _mm512_mask_i32scatter_pd(first, lanes, at, values, sizeof(double));
  }
};

template <>
struct SliceOf<float> {
  using Vec = __m256;
  static Vec load(__mmask8 lanes, const void* first) { return _mm256_maskz_loadu_ps(lanes, first); }
  static Vec gather(__mmask8 lanes, __m256i at, const void* first) {
    return _mm256_mmask_i32gather_ps(Vec{}, lanes, at, first, sizeof(float));
  }
  static Vec gather(__mmask8 lanes, __m512i at, const void* first) {
    return _mm512_mask_i64gather_ps(Vec{}, lanes, at, first, sizeof(float));
  }
  static void scatter(__mmask8 lanes, __m256i at, void* first, Vec values) {
    _mm256_mask_i32scatter_ps(first, lanes, at, values, sizeof(float));
  }
};

inline __m256i eight_of(const std::uint32_t* inputs) { return _mm256_loadu_epi32(inputs); }
inline __m256i eight_of(const std::uint16_t* inputs) {
  return _mm256_cvtepu16_epi32(_mm_loadu_epi16(inputs));
}

}  // namespace

/// Live values are stored row after row, so each turn gathers them. A row's values start at the
/// place of its element in the first turn.
template <class T, bool kIsLive, class Input>
[[gnu::flatten, gnu::noinline]] static void multiply_slices_of(const SpmmArgs& given,
                                                               const Input* inputs) {
  using Slice = SliceOf<T>;
  const SpmmArgs args = given;
  const auto* values = reinterpret_cast<const T*>(args.values);
  Index at = 0;
  for (Index first = 0; first < args.num_segments; first += kSliceRows) {
    const auto all =
        static_cast<__mmask8>((1U << smaller<Index>(kSliceRows, args.num_segments - first)) - 1);
    const __m512i segments = _mm512_maskz_loadu_epi64(all, args.segments + first);
    const __m256i rows = _mm512_cvtepi64_epi32(segments);
    const __m256i counts = _mm512_cvtepi64_epi32(_mm512_srli_epi64(segments, 32));
    const __m512i starts = kIsLive ? _mm512_loadu_si512(args.places + at) : __m512i{};
    auto sums = args.accumulate ? Slice::gather(all, rows, args.sums) : typename Slice::Vec{};
    for (int turn = 0, turns = static_cast<int>(args.segments[first].count); turn < turns; ++turn) {
      const __mmask8 lanes = _mm256_cmpgt_epi32_mask(counts, _mm256_set1_epi32(turn));
      const auto factors =
          kIsLive ? Slice::gather(lanes, starts, values + turn) : Slice::load(lanes, values + at);
      sums += factors * Slice::gather(lanes, eight_of(inputs + at), args.dense);
      at += __builtin_popcount(lanes);
    }
    Slice::scatter(all, rows, args.sums, sums);
  }
}

template <class T>
static void multiply_slices(const SpmmArgs& args) {
  const auto run = [&](const auto* inputs) {
    if (args.places != nullptr) return multiply_slices_of<T, true>(args, inputs);
    multiply_slices_of<T, false>(args, inputs);
  };
  args.short_inputs == nullptr ? run(args.inputs) : run(args.short_inputs);
}

}  // namespace tilemul::cpu::kernels
