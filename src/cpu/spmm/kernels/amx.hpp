#pragma once

// The bfloat16 kernels for AMX's matrix registers. Neither operand needs rearranging: a panel of
// pairs has the layout of AMX's right operand, and a row-major block that of its left one.

#include <utility>

#include "cpu/simd/amx.hpp"
#include "cpu/simd/avx512bf16.hpp"
#include "cpu/simd/copy.hpp"
#include "cpu/spmm/kernels/blocks.hpp"

namespace tilemul::cpu {
namespace {

using kernels::smaller;
using kernels::with_constant;
using Registers = simd::MatrixRegisters;
using Pairs = simd::BFloat16Pairs<void>;
constexpr Index kUnit = sizeof(float);
constexpr Index kVectorBytes = Registers::kRowBytes;

template <int kCount, class Body>
void each_constant(const Body& body) {
  [&]<int... kNumbers>(std::integer_sequence<int, kNumbers...>) {
    (body.template operator()<kNumbers>(), ...);
  }
  (std::make_integer_sequence<int, kCount>{});
}

struct Rows {
  const std::byte* first;
  Index stride;
};

// A zero-padded copy of an operand's last steps. A whole register would read past their end.
struct alignas(kVectorBytes) Padded {
  Rows around(Rows from, int rows, int units) {
    for (int i = 0; i < kMatrixRegisterSide; ++i) {
      const auto* row = reinterpret_cast<const float*>(from.first + i * from.stride);
      Pairs::store(pairs[i], i < rows ? Pairs::load_first(row, units) : Pairs::Vec{});
    }
    return {reinterpret_cast<const std::byte*>(pairs), kVectorBytes};
  }

  float pairs[kMatrixRegisterSide][kMatrixRegisterSide];
};

// The sums, in 2×2 or 1×4 registers. That takes 1 or 1.25 loads for each product.
template <int kStrips, int kVectors>
struct Sums {
  static_assert(kStrips * kVectors <= Registers::kSums);

  // `at(strip, vector)` is the address of a register's sums.
  template <class At>
  static void load(const At& at, Index stride) {
    each([&]<int kSum>() { Registers::load<kSum>(at(kSum / kVectors, kSum % kVectors), stride); });
  }
  template <class At>
  static void store(const At& at, Index stride) {
    each([&]<int kSum>() { Registers::store<kSum>(at(kSum / kVectors, kSum % kVectors), stride); });
  }
  static void clear() {
    each([]<int kSum>() { Registers::clear<kSum>(); });
  }

  // Adds the products of the operands that lhs(strip) and rhs(vector) return as Rows.
  template <class Lhs, class Rhs>
  static void add(const Lhs& lhs, const Rhs& rhs) {
    each([&]<int kSum>() {
      constexpr int kStrip = kSum / kVectors;
      constexpr int kVector = kSum % kVectors;
      constexpr int kLeft = Registers::kLhs + kStrip;
      constexpr int kRight = Registers::kRhs + kVector % 2;
      if constexpr (kVector == 0) load_rows<kLeft>(lhs(kStrip));
      if constexpr (kStrip == 0) load_rows<kRight>(rhs(kVector));
      Registers::add_product<kSum, kLeft, kRight>();
    });
  }

  // Like `add`, for the last `depth` steps of a sum, which do not fill a register.
  template <class Lhs, class Rhs>
  static void add_rest(const Lhs& lhs, const Rhs& rhs, int rows, int depth) {
    Padded left;   // NOLINT(*-member-init)
    Padded right;  // NOLINT(*-member-init)
    add([&](int strip) { return left.around(lhs(strip), rows, depth); },
        [&](int vector) { return right.around(rhs(vector), depth, kMatrixRegisterSide); });
  }

 private:
  template <class Body>
  static void each(const Body& body) {
    each_constant<kStrips * kVectors>(body);
  }
  template <int kNumber>
  static void load_rows(Rows rows) {
    Registers::load<kNumber>(rows.first, rows.stride);
  }
};

// Calls body(sums, strip, vector) for patches that cover `strips` × `vectors` registers of sums.
template <class Body>
void for_each_patch(int strips, int vectors, const Body& body) {
  const auto walk = [&]<int kStrips>(int strip) {
    constexpr int kWidest = Registers::kSums / kStrips;
    for (int vector = 0; vector < vectors;) {
      const int width = kernels::even_part(vectors - vector, kWidest);
      with_constant<kWidest>(width, [&](auto constant) {
        body(Sums<kStrips, decltype(constant)::value>{}, strip, vector);
      });
      vector += width;
    }
  };
  for (int strip = 0; strip + 2 <= strips; strip += 2) walk.template operator()<2>(strip);
  if (strips % 2 != 0) walk.template operator()<1>(strips - 1);
}

struct Amx {
  // Intel's vector dot products are slower than its float32 multiply-adds, so blocks that fill less
  // than an eighth of a register are widened instead.
  static constexpr int kLeastFill = kMatrixRegisterSide * kMatrixRegisterSide / 8;

  static bool accepts(const SpmmCase& given) {
    return matrix_register_side(given.rows) * matrix_register_side(given.depth) >= kLeastFill;
  }

  static bool accepts(const SddmmCase& given) {
    const Index depth = smaller<Index>(given.inner / 2, kMatrixRegisterSide);
    return smaller(given.rows, kMatrixRegisterSide) * depth >= kLeastFill &&
           2 * given.cols >= given.lanes;
  }

  static constexpr auto pack = kernels::pack_pairs<Pairs>;

  [[gnu::flatten]] static void multiply(const SpmmArgs& args) {
    const int height = matrix_register_side(args.rows);
    const int step = matrix_register_side(args.depth);
    const Registers registers(height, step);
    const Index sums_stride = args.vectors * kVectorBytes;
    const Index row_stride = args.row_stride;
    const Index dense_stride = args.dense_stride;

    Index first = 0;
    for (const Segment* segment = args.segments; segment != args.segments + args.num_segments;
         first += segment++->count) {
      for_each_patch(args.rows / height, args.vectors, [&](auto sums, int strip, int vector) {
        const Index row = Index{strip} * height;
        const auto sums_at = [&](Index s, Index v) {
          return args.sums + (Index{segment->row} * args.rows + row + s * height) * sums_stride +
                 (vector + v) * kVectorBytes;
        };
        args.accumulate ? sums.load(sums_at, sums_stride) : sums.clear();
        for (Index block = first; block < first + segment->count; ++block) {
          const Index input = args.inputs[block];
          const std::byte* a = kernels::values_of(args, block) + row * row_stride;
          const std::byte* b =
              args.dense + input * args.depth * dense_stride + vector * kVectorBytes;
          const auto lhs = [&](Index s) { return Rows{a + s * height * row_stride, row_stride}; };
          const auto rhs = [&](Index v) { return Rows{b + v * kVectorBytes, dense_stride}; };
          int left = input == args.edge_input ? args.edge_depth : args.depth;
          for (; left >= step; left -= step, a += step * kUnit, b += step * dense_stride)
            sums.add(lhs, rhs);
          if (left > 0) sums.add_rest(lhs, rhs, height, left);
        }
        sums.store(sums_at, sums_stride);
      });
    }
  }

  [[gnu::flatten]] static void sample(const SddmmArgs& args) {
    // The last strip may overlap the one before it, and then stores the same sums again.
    const int strips = (args.rows + kMatrixRegisterSide - 1) / kMatrixRegisterSide;
    const int height = (args.rows + strips - 1) / strips;
    const int step = static_cast<int>(smaller<Index>(args.depth, kMatrixRegisterSide));
    const Registers registers(height, step);
    for_each_patch(strips, args.count, [&](auto sums, int strip, int vector) {
      const auto row_of = [&](int s) {
        return Index{smaller((strip + s) * height, args.rows - height)};
      };
      Index done = 0;
      const auto lhs = [&](int s) {
        return Rows{args.lhs + row_of(s) * args.lhs_row_stride + done * kUnit, args.lhs_row_stride};
      };
      const auto rhs = [&](int v) {
        return Rows{args.rhs[vector + v] + done * args.rhs_depth_stride, args.rhs_depth_stride};
      };
      sums.clear();
      for (; done + step <= args.depth; done += step) sums.add(lhs, rhs);
      if (done < args.depth) sums.add_rest(lhs, rhs, height, static_cast<int>(args.depth - done));
      sums.store(
          [&](int s, int v) { return args.out[vector + v] + row_of(s) * args.out_row_stride; },
          args.out_row_stride);
    });
  }

  static double spin(Index rounds) {
    constexpr int kSide = kMatrixRegisterSide;
    const Registers registers(kSide, kSide);
    for (Index round = 0; round < rounds; ++round) {
      each_constant<Registers::kSums>([]<int kSum>() {
        Registers::add_product<kSum, Registers::kLhs + kSum / 2, Registers::kRhs + kSum % 2>();
      });
    }
    return static_cast<double>(rounds) * Registers::kSums * kSide * kSide * kSide;
  }
};

}  // namespace

}  // namespace tilemul::cpu
