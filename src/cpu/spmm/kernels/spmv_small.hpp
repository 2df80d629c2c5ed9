#pragma once

// Small square blocks times one column, where the loop around a block costs as much as the block.

#include "cpu/spmm/kernels/blocks.hpp"

namespace tilemul::cpu::kernels {

template <class T>
using Quad [[gnu::vector_size(4 * sizeof(T))]] = T;

/// For unaligned loads. memcpy would move a vector of 32 bytes through the stack.
template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Quad<T> quad;
};

template <class T>
static const Unaligned<T>& four_at(const T* first) {
  return *reinterpret_cast<const Unaligned<T>*>(first);
}

namespace {

/// The sums of one block row, in vectors of four on every machine. They take at most 9 of 16
/// registers, and the column takes 3. A block with an even side is read as consecutive vectors. A
/// 3×3 block is read at its elements 0, 3 and 5. `total` ignores the lanes that then fall into
/// another row or column, or past the block's piece of the column.
template <class T, int kSide, bool kByColumns>
struct QuadSums {
  static constexpr int kQuads = kSide == 3 ? 3 : kSide * kSide / 4;
  Quad<T> quads[kQuads] = {};

  /// For 3×3, four elements of `x` must be readable.
  void add(const T* block, const T* x) {
    const auto add_quad = [&](int quad, int offset, const Quad<T>& factors) {
      quads[quad] += four_at(block + offset).quad * factors;
    };
    if constexpr (kSide != 3) {
      unrolled<kQuads>([&](int quad) {
        const int at = 4 * quad;
        const auto factor = [&](int lane) { return x[step_of(at + lane)]; };
        if (!kByColumns && at % kSide + 4 <= kSide) {
          // A copy, since a reference would promise alignment.
          const Quad<T> piece = four_at(x + at % kSide).quad;
          return add_quad(quad, at, piece);
        }
        add_quad(quad, at, Quad<T>{factor(0), factor(1), factor(2), factor(3)});
      });
    } else if constexpr (kByColumns) {
      unrolled<3>([&](int k) { add_quad(k, k < 2 ? 3 * k : 5, Quad<T>{x[k], x[k], x[k], x[k]}); });
    } else {
      const Quad<T> piece = four_at(x).quad;
      add_quad(0, 0, piece);
      add_quad(1, 3, piece);
      add_quad(2, 5, Quad<T>{piece[0], piece[0], piece[1], piece[2]});
    }
  }

  /// Adds a block of the last block column. Only `depth` elements of `x` may be read there.
  void add_edge(const T* block, const T* x, int depth) {
    T values[kSide * kSide];
    T piece[kSide + 1] = {};
    __builtin_memcpy(values, block, sizeof values);
    unrolled<kSide>([&](int k) {
      if (k < depth) {
        piece[k] = x[k];
      } else {
        unrolled<kSide>([&](int i) { values[kByColumns ? k * kSide + i : i * kSide + k] = 0; });
      }
    });
    add(values, piece);
  }

  [[nodiscard]] T total(int row) const {
    const auto product = [&](int k) {
      const int at = kByColumns ? k * kSide + row : row * kSide + k;
      const int quad = kSide == 3 ? at / 3 : at / 4;
      const int lane = kSide == 3 ? at % 3 + at / 6 : at % 4;
      return quads[quad][lane];
    };
    T sum = product(0);
    unrolled<kSide - 1>([&](int k) { sum += product(k + 1); });
    return sum;
  }

  /// The index of the column's element that multiplies element `at` of a block.
  static constexpr int step_of(int at) { return kByColumns ? at / kSide : at % kSide; }
};

}  // namespace

/// When the values come from memory, speed depends on how many blocks the core has in flight. So
/// the loop spends as few instructions as it can on each block.
template <class T, int kSide, bool kByColumns, bool kScattered>
[[gnu::flatten, gnu::noinline]] static void multiply_in_quads(const SpmmArgs& args) {
  const auto* const column = reinterpret_cast<const T*>(args.dense);
  auto* const all_sums = reinterpret_cast<T*>(args.sums);
  const std::uint32_t* input = args.inputs;
  const Index* place = args.places;
  const std::byte* values = args.values;
  const Index stride = args.block_stride;
  const auto next_block = [&] {
    if constexpr (kScattered) {
      __builtin_prefetch(values + place[args.values_ahead] * stride);
      return reinterpret_cast<const T*>(values + *place++ * stride);
    }
    values += stride;
    return reinterpret_cast<const T*>(values - stride);
  };
  const Segment* const last = args.segments + args.num_segments;
  for (const Segment* segment = args.segments; segment != last; ++segment) {
    QuadSums<T, kSide, kByColumns> products;
    // Inputs ascend, so only the last can be on the edge.
    const std::uint32_t* end = input + segment->count;
    const bool ends_on_edge = end != input && end[-1] == args.edge_input;
    if (ends_on_edge) [[unlikely]] {
      --end;
    }
    for (; input != end; ++input) products.add(next_block(), column + Index{*input} * kSide);
    if (ends_on_edge) [[unlikely]] {
      products.add_edge(next_block(), column + Index{*input++} * kSide, args.edge_depth);
    }
    T* sums = all_sums + Index{segment->row} * kSide;
    if (args.accumulate) {
      unrolled<kSide>([&](int i) { sums[i] += products.total(i); });
    } else {
      unrolled<kSide>([&](int i) { sums[i] = products.total(i); });
    }
  }
}

inline constexpr int kLargestQuadSide = 6;

/// The block sides that are usual in finite-element matrices.
static constexpr bool is_quad_side(int side) {
  return side > 1 && side <= kLargestQuadSide && side != 5;
}

[[maybe_unused]] static bool accepts_quads(const SpmmCase& given) {
  return given.rows == given.depth && is_quad_side(given.rows);
}

template <class T>
static void multiply_quads(const SpmmArgs& args) {
  const int kind = (args.depth_stride == sizeof(T) ? 1 : 3) + (args.places == nullptr ? 0 : 1);
  with_constant<kLargestQuadSide>(args.rows, [&](auto side) {
    with_constant<4>(kind, [&](auto constant) {
      constexpr int kSide = decltype(side)::value;
      constexpr int kKind = decltype(constant)::value;
      if constexpr (is_quad_side(kSide))
        multiply_in_quads<T, kSide, (kKind > 2), kKind % 2 == 0>(args);
    });
  });
}

/// Multiplies 1×1 blocks that are stored in order. It reads the column with scalar loads, which are
/// faster than gathers.
template <class V, class Input>
[[gnu::noinline]] static void dot_elements(const SpmmArgs& args, const Input* inputs) {
  using T = typename V::Scalar;
  constexpr Index kLongRow = 8;
  const auto* values = reinterpret_cast<const T*>(args.values);
  const auto* x = reinterpret_cast<const T*>(args.dense);
  auto* sums = reinterpret_cast<T*>(args.sums);
  const Segment* const last = args.segments + args.num_segments;
  const bool accumulate = args.accumulate;
  for (const Segment* segment = args.segments; segment != last; ++segment) {
    const Index count = segment->count;
    T sum = accumulate ? sums[segment->row] : 0;
    Index i = 0;
    if (count >= kLongRow) {
      // Loading a long row's values as vectors leaves the load ports free for the column.
      Quad<T> quad{};
      for (; i + 4 <= count; i += 4) {
        quad += four_at(values + i).quad *
                Quad<T>{x[inputs[i]], x[inputs[i + 1]], x[inputs[i + 2]], x[inputs[i + 3]]};
      }
      sum += (quad[0] + quad[2]) + (quad[1] + quad[3]);
    }
    // Unrolled, a short row takes one jump rather than one for each element.
#pragma GCC unroll 8
    for (Index rest = 0; rest < kLongRow - 1; ++rest) {
      if (i + rest >= count) break;
      sum += values[i + rest] * x[inputs[i + rest]];
    }
    sums[segment->row] = sum;
    values += count;
    inputs += count;
  }
}

/// The complex version. It combines the real and imaginary parts once for each row.
template <class V, class Input>
requires ComplexElement<typename V::Scalar>
[[gnu::noinline]] static void dot_elements(const SpmmArgs& args, const Input* inputs) {
  using T = typename V::Scalar;
  using Pair = VectorOf<typename T::value_type, sizeof(T)>;
  const auto* values = reinterpret_cast<const T*>(args.values);
  const auto* x = reinterpret_cast<const T*>(args.dense);
  auto* sums = reinterpret_cast<T*>(args.sums);
  const Segment* const last = args.segments + args.num_segments;
  const bool accumulate = args.accumulate;
  for (const Segment* segment = args.segments; segment != last; ++segment) {
    // Two chains of sums for each part hide the latency of the multiply-adds.
    Pair by_real[2] = {};
    Pair by_imaginary[2] = {};
    const auto add = [&](int chain) {
      Pair term;
      __builtin_memcpy(&term, x + *inputs++, sizeof term);
      by_real[chain] += term * values->re;
      by_imaginary[chain] += term * values++->im;
    };
    for (Index left = segment->count; left > 1; left -= 2) unrolled<2>(add);
    if (segment->count % 2 != 0) add(0);
    const Pair real = by_real[0] + by_real[1];
    const Pair imaginary = by_imaginary[0] + by_imaginary[1];
    const T sum{real[0] - imaginary[1], real[1] + imaginary[0]};
    sums[segment->row] = accumulate ? sums[segment->row] + sum : sum;
  }
}

template <class V>
static void multiply_elements_by_vector(const SpmmArgs& args) {
  if (args.short_inputs == nullptr) return dot_elements<V>(args, args.inputs);
  dot_elements<V>(args, args.short_inputs);
}

}  // namespace tilemul::cpu::kernels
