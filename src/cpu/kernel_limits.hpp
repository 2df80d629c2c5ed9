#pragma once

// The shapes that CPU kernels come in: the kernels are built from these, and the cost model chooses
// among them. The functions are static, like all that kernel files include (see simd/vectors.hpp).

namespace tilemul::cpu {

/// Wider panels leave too few of their rows in the L1 cache.
inline constexpr int kMostPanelVectors = 6;

/// For 1×1 blocks, narrower vectors may make up the same 384 bytes, in at most 12 registers. Each
/// register is one chain of sums, and two multiply-add units with a latency of four cycles need
/// eight chains to stay busy.
static constexpr int most_element_vectors(int vector_bytes) {
  return vector_bytes > 32 ? kMostPanelVectors : 2 * kMostPanelVectors;
}

/// Square blocks up to this side have unrolled panel kernels.
inline constexpr int kLargestSmallSide = 3;

/// Blocks of one column up to this height have unrolled kernels too. Four rows of three vectors
/// fill 16 registers, and at one load for four multiply-adds even the L2 cache keeps up.
inline constexpr int kTallestSupernode = 4;

/// The rows that share one gather instruction: as many as an AVX-512 vector holds doubles.
inline constexpr int kSliceRows = 8;

/// A matrix register holds at most 16 rows of 16 pairs.
inline constexpr int kMatrixRegisterSide = 16;

/// The side of the equal pieces into which a block's rows or pairs are cut to fit matrix registers.
static constexpr int matrix_register_side(int length) {
  int side = length < kMatrixRegisterSide ? length : kMatrixRegisterSide;
  while (length % side != 0) --side;
  return side;
}

/// The most rows of a register tile that is `vectors` wide. Its sums, one row of the dense operand
/// and one broadcast must fit. Past 8 rows, x86 runs out of registers for the rows' addresses.
static constexpr int most_tile_rows(int registers, int vectors) {
  const int fitting = (registers - 1 - vectors) / vectors;
  return fitting < 8 ? fitting : 8;
}

/// An unrolled kernel may instead hold all broadcasts and one vector of the operand, so that tiles
/// of 3×4 and 2×6 fit in 16 registers. At a depth of three, such a tile would spill.
static constexpr int most_unrolled_rows(int registers, int vectors, int depth) {
  const int usual = most_tile_rows(registers, vectors);
  const int wide = (registers - 1) / (vectors + 1);
  return depth < 3 && usual < wide && wide < vectors ? wide : usual;
}

static constexpr int tallest_column(int registers, int vectors) {
  const int fitting = most_unrolled_rows(registers, vectors, 1);
  return fitting < kTallestSupernode ? fitting : kTallestSupernode;
}

}  // namespace tilemul::cpu
