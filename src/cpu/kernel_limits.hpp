#pragma once

// The shapes that CPU kernels come in: the kernels are built from these, and the cost model chooses
// among them. Internal linkage, as for all that kernel files include.

namespace tilemul::cpu {

/// Wider panels leave too few of their rows in the L1 cache.
inline constexpr int kMostPanelVectors = 6;

/// For single elements, narrower vectors may make up the same 384 bytes, in at most 12 registers.
/// Each is one chain of sums, and two units with a latency of four cycles want eight.
static constexpr int most_element_vectors(int vector_bytes) {
  return vector_bytes > 32 ? kMostPanelVectors : 2 * kMostPanelVectors;
}

/// Square blocks up to this side have unrolled panel kernels.
inline constexpr int kLargestSmallSide = 3;

/// So have single columns up to this height. Four rows of three vectors are all that 16 registers
/// hold, and with a load for four multiply-adds even the L2 cache keeps up.
inline constexpr int kTallestSupernode = 4;

/// The rows that share a gather: a vector of doubles.
inline constexpr int kSliceRows = 8;

/// A matrix register holds at most 16 rows of 16 pairs.
inline constexpr int kMatrixRegisterSide = 16;

/// The side of the equal pieces into which a block's rows or pairs are cut for them.
static constexpr int matrix_register_side(int length) {
  int side = length < kMatrixRegisterSide ? length : kMatrixRegisterSide;
  while (length % side != 0) --side;
  return side;
}

/// Rows of a register tile that is `vectors` wide: its sums, one row of the dense operand and one
/// broadcast must fit. Past 8 rows, x86 runs out of registers for their addresses.
static constexpr int most_tile_rows(int registers, int vectors) {
  const int fitting = (registers - 1 - vectors) / vectors;
  return fitting < 8 ? fitting : 8;
}

/// The unrolled kernels may hold all broadcasts and one vector instead, which gives 16 registers
/// tiles of 3×4 and 2×6. Three such steps in a row would spill.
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
