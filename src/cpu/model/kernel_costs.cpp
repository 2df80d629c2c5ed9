#include "cpu/model/kernel_costs.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/kernel_limits.hpp"
#include "cpu/slab_limits.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {
namespace {

// What a core sustains while its sibling hardware thread is busy, or an older core by itself.
constexpr double kInstructionsPerCycle = 3.6;
constexpr double kMultiplyAddsPerCycle = 2;
// To fetch a block's index, and find its values and its rows of the panel.
constexpr double kBlockCycles = 3;
// A vector that is read in place is likely to straddle two cache lines. A kernel's own prefetches
// hide most of that cost, unless the rows lie far apart and crowd a few cache sets.
constexpr double kSplitLoadCycles = 0.7;
constexpr double kPrefetchedSplitLoadCycles = 0.2;

// The overheads of a kernel's inner loop. They come on top of what each step of the sum takes in a
// register tile: rows × vectors multiply-adds, a broadcast per row, and a load per vector.
struct Loop {
  double instructions;
  double prefetches_per_vector;
  // A multiply-add's latency, where the compiler cannot interleave steps.
  double least_cycles;
  // To start and end a segment, including one mispredicted branch.
  double segment_cycles;
  // To load a vector of sums from the L2 cache, and store it again.
  double revisit_cycles;
};
constexpr Loop kRolled{5, 1, 4, 20, 5};
constexpr Loop kUnrolled{2.5, 0, 0, 4, 2.5};

// Elements of a supernode share their loads, and each pays `share` of them.
SpmmCost tile_cost(const SpmmCase& given, const Loop& loop, double strips, double share = 1,
                   double slowdown = 1) {
  const double vectors = given.mean_vectors;
  const double height = given.rows / strips;
  const bool prefetches = loop.prefetches_per_vector > 0;
  const bool waits_for_rows = prefetches && given.is_scattered;

  const double instructions =
      height * vectors + height +
      share * (vectors * (1 + loop.prefetches_per_vector) + loop.instructions);
  const double split_loads = given.packs                     ? 0
                             : prefetches && !waits_for_rows ? kPrefetchedSplitLoadCycles
                                                             : kSplitLoadCycles;
  const double arithmetic = std::max({height * vectors / kMultiplyAddsPerCycle * slowdown,
                                      instructions / kInstructionsPerCycle, loop.least_cycles}) +
                            share * split_loads * vectors;
  // Only a block's first strip loads from beyond L2. A row read in place touches one more cache
  // line.
  const double traffic = share * (vectors + (given.packs ? 0 : 1)) *
                             (given.near_load_cycles + given.far_load_cycles / strips) +
                         given.weight_cycles / given.depth / strips;

  const double per_segment = strips * loop.segment_cycles;
  const double sums = given.rows * vectors;
  return {.per_block = strips * (given.depth * overlapped(arithmetic, traffic) +
                                 (prefetches || given.depth > 1 ? kBlockCycles : 0)),
          .per_block_row = per_segment + sums,
          .per_revisit = per_segment + loop.revisit_cycles * sums,
          // A kernel reads pieces of long rows no faster than a copy does, and reading is half a
          // copy.
          .per_block_column = waits_for_rows ? given.depth * vectors * given.copy_cycles / 2 : 0};
}

// One product of matrix registers takes a cycle per row, but at least as long as its loads from L1.
double matrix_cycles(Index rows) { return std::max(real(rows), 12.0); }

// A block is `runs` runs of `length` contiguous values. A run's last vector may be masked.
SpmmCost runs_cost(const SpmmCase& given, int runs, int length) {
  constexpr double kMaskedSlowdown = 1.5;
  const double vectors = real(runs * ceil_div(length, given.lanes));
  // Each row's sum ends in about four shuffles and additions.
  return {2 * kBlockCycles + vectors * (length % given.lanes == 0 ? 1 : kMaskedSlowdown),
          kRolled.segment_cycles + 4 * real(given.rows)};
}

// A step takes a multiply-add for each row, and a vector of B, from L2 or L3, for each register
// tile.
double sampled_step_cycles(Index rows, Index tile_rows) {
  constexpr double kLoadCycles = 2.5;
  return std::max(real(rows) / kMultiplyAddsPerCycle,
                  kLoadCycles * real(ceil_div(rows, tile_rows)));
}

}  // namespace

double overlapped(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

SpmmCost strips_cost(const SpmmCase& given) {
  const Index strips = ceil_div(given.rows, most_tile_rows(given.registers, given.vectors));
  SpmmCost cost = tile_cost(given, kRolled, real(strips));
  // This loop was not fitted on the small squares that have an unrolled kernel, so it must not come
  // out cheaper than that kernel.
  if (strips == 1 && given.rows == given.depth && given.rows <= kLargestSmallSide)
    cost.per_block = std::max(cost.per_block, unrolled_cost(given).per_block);
  return cost;
}

SpmmCost unrolled_cost(const SpmmCase& given) { return tile_cost(given, kUnrolled, 1); }

// Columns of several rows have not been fitted, so they are priced as the strips that they replace.
SpmmCost columns_cost(const SpmmCase& given) {
  return given.rows == 1 ? unrolled_cost(given) : strips_cost(given);
}

SpmmCost supernodes_cost(const SpmmCase& given) {
  // Meshes mix supernodes of three and four rows.
  constexpr double kMeanHeight = 3.5;
  // A supernode loads an index at every step, unlike a stored block of the same height.
  constexpr double kSlowdown = 1.1;
  const double height = std::min(real(tallest_column(given.registers, given.vectors)), kMeanHeight);
  // The share is cubed, since an element lies in a supernode only if all three rows around it do.
  const double share = 1 - std::pow(given.supernode_share, 3) * (1 - 1 / height);
  SpmmCost cost = tile_cost(given, kUnrolled, 1, share, kSlowdown);
  // Most rows also have elements outside supernodes, which take a second segment.
  cost.per_block_row *= 2;
  return cost;
}

// In one turn, the kernel multiplies two strips by two vectors, or a lone strip by four. A turn
// with fewer vectors takes just as long. Every turn loads the block's values, and those after the
// first find them in L1, at 64 bytes a cycle.
SpmmCost matrices_cost(const SpmmCase& given) {
  const int height = matrix_register_side(given.rows);
  const double strips = real(given.rows / height);
  const double together = strips > 1 ? 2 : 4;
  const double turns = std::ceil(given.mean_vectors / together);
  const double products =
      strips * real(given.depth / matrix_register_side(given.depth)) * turns * together;
  const double passes = std::ceil(strips / 2);
  const double block_bytes = real(given.rows * given.depth * given.vector_bytes / given.lanes);
  SpmmCost cost = strips_cost(given);
  cost.per_block = overlapped(
      products * matrix_cycles(height),
      given.depth * turns * together * (passes * given.near_load_cycles + given.far_load_cycles) +
          given.weight_cycles + block_bytes * (turns - 1) / 64);
  return cost;
}

// A strip of four rows has one more product for the weights' sums. Each vector of sums is
// converted, scaled and added in every span.
SpmmCost int8_strips_cost(const SpmmCase& given, int instructions) {
  const double strips = real(ceil_div(given.rows, 4));
  const double sums = given.rows * given.mean_vectors;
  const double products = (sums + strips) * instructions / kMultiplyAddsPerCycle;
  const double per_segment = strips * kRolled.segment_cycles + 1.5 * sums;
  return {overlapped(given.depth * std::max(products, strips * kRolled.least_cycles),
                     given.weight_cycles),
          per_segment, per_segment};
}

SpmmCost int8_column_cost(const SpmmCase& given, int instructions) {
  const double strips = real(given.rows / 4);
  const double per_segment = strips * 2 * kUnrolled.segment_cycles;
  return {overlapped(strips * given.depth * (1.5 + instructions / 4.0), given.weight_cycles),
          per_segment, per_segment};
}

SpmmCost int8_slabs_cost(const SpmmCase& given, int instructions) {
  const double sums = real(kSlabRows / given.lanes) * given.mean_vectors;
  const double per_segment = kRolled.segment_cycles + 3 * sums;
  return {real(kSlabTerms / kTermsInUnit) * sums * instructions / kMultiplyAddsPerCycle,
          per_segment, per_segment};
}

// Fitted on Sapphire Rapids, relative to the strips kernel there. A product of matrix registers
// takes 16 cycles without its loads. Scaling a register of sums takes 32, partly hidden by the
// products.
SpmmCost int8_matrices_cost(const SpmmCase& given) {
  const double registers = 2 * std::ceil(given.mean_vectors / kTokensTogether);
  constexpr double kProductCycles = 28;
  constexpr double kScalingCycles = 24;
  return {registers * kProductCycles, registers * kScalingCycles, registers * kScalingCycles};
}

// Three loads on two load units: an index, a value and an element of the column.
SpmmCost vector_elements_cost(const SpmmCase& /*given*/) {
  return {1.15, kUnrolled.segment_cycles};
}

// Priced for live values, which take a second gather, and come from memory more slowly than values
// that are read in order. So this kernel wins only on short rows, although on bound values it would
// always win. Fitted on Sapphire Rapids.
SpmmCost slices_cost(const SpmmCase& given) { return {given.has_near_values ? 1.35 : 2, 1.5}; }

// Each quad (a vector of four) takes a load and a multiply-add, and a row ends with an addition for
// each element. One quad takes almost as long as two, since it waits for its shuffle and its sum.
SpmmCost quads_cost(const SpmmCase& given) {
  const Index area = Index{given.rows} * given.depth;
  return {1.8 + 0.6 * real(std::max<Index>(2, ceil_div(area, 4))),
          kUnrolled.segment_cycles + 0.6 * real(area)};
}

// As quads_cost, but each vector also takes a permutation, and the additions go through memory.
SpmmCost flat_cost(const SpmmCase& given) {
  const Index area = Index{given.rows} * given.depth;
  return {3.5 + 1.5 * real(ceil_div(area, given.lanes)), 10 + real(area)};
}

SpmmCost dots_cost(const SpmmCase& given) { return runs_cost(given, given.rows, given.depth); }
SpmmCost axpy_cost(const SpmmCase& given) { return runs_cost(given, given.depth, given.rows); }

// Besides the steps, each strip takes two cycles to store each row, and ten to list its addresses.
double sampled_strips_cost(const SddmmCase& given) {
  return real(ceil_div(given.cols, given.lanes)) *
         (real(given.depth) * sampled_step_cycles(given.rows, 8) + 2 * given.rows + 10);
}

// Besides the steps, each column takes two cycles to sum each row's lanes, and five to list its
// addresses.
double sampled_dots_cost(const SddmmCase& given) {
  return given.cols *
         (real(ceil_div(given.depth, given.lanes)) * sampled_step_cycles(given.rows, 4) +
          2 * given.rows + 5);
}

// Loads come from L2, which doubles a product's time; a register is stored in four cycles a row.
double sampled_matrices_cost(const SddmmCase& given) {
  constexpr int kSide = kMatrixRegisterSide;
  return real(ceil_div(given.rows, kSide) * ceil_div(given.cols, given.lanes)) *
         (real(ceil_div(given.depth, kSide)) * 2 * matrix_cycles(std::min(given.rows, kSide)) +
          4 * kSide);
}

}  // namespace tilemul::cpu
