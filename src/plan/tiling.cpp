#include "plan/tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "matrix/support.hpp"
#include "plan/kernel_limits.hpp"

// Costs are cycles of a core that starts two vector multiply-adds and two loads in each. They were
// fitted on an AMD Zen 5; other machines differ more in scale than in ranking.

namespace tilemul {
namespace {

// What a core sustains with its sibling thread busy, or an older one alone.
constexpr double kInstructionsPerCycle = 3.6;

// Beyond this, the hardware's prefetchers do not follow a panel from row to row.
constexpr Index kLongRowBytes = 256;

// Two limits that overlap, but not perfectly.
double overlapped(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

bool has_pairs(const Frame& frame, const Target& target) {
  return frame.dtype == DType::bfloat16 && target.isa == Isa::avx512bf16;
}

// Intel's vector dot products are slower than its float32 multiply-adds, so blocks that fill less
// than an eighth of a matrix register are widened instead.
bool suits_matrix_registers(const Frame& frame, const Target& target, Index rows, Index depth) {
  return frame.dtype == DType::bfloat16 && target.isa == Isa::amx && rows * depth >= 32;
}

// For one product of matrix registers, with its loads from the L1 cache.
double matrix_cycles(Index rows) { return std::max(real(rows), 12.0); }

Index lanes_of(const Frame& frame, const Target& target) {
  return target.vector_bytes / size_of(sum_type(frame.dtype));
}

class ProductModel {
 public:
  ProductModel(const Frame& frame, const Target& target, Index width, Index parts)
      : frame_(frame),
        target_(target),
        width_(std::max<Index>(width, 1)),
        lanes_(lanes_of(frame, target)),
        unit_(size_of(sum_type(frame.dtype))),
        piece_{matrix_register_side(static_cast<int>(frame.block.rows)),
               matrix_register_side(static_cast<int>(ceil_div(frame.block.cols, 2)))},
        in_matrices_(frame.block.cols % 2 == 0 &&
                     suits_matrix_registers(frame, target, piece_.rows, piece_.cols)),
        pairs_(in_matrices_ || (has_pairs(frame, target) && frame.block.cols % 2 == 0)),
        depth_(frame.block.cols / (pairs_ ? 2 : 1)),
        blocks_(real(frame.num_blocks) / real(parts)),
        lines_(real(frame.groups * frame.grid.rows) / real(parts)),
        // Neighbouring lines of a banded matrix read the same inputs; those of a random one read
        // all.
        inputs_(std::min(blocks_, real(frame.groups * frame.grid.cols) *
                                      (1 - frame.locality + frame.locality / real(parts)))) {}

  [[nodiscard]] std::vector<Tiling> candidates() const {
    std::vector<Tiling> all{vector_tiling()};
    const Index l2 = target_.l2_bytes;
    for (const Index vectors : panel_widths()) {
      const int tallest =
          vectors > kMostPanelVectors ? 1 : std::min(kTallestStack, most_rows(vectors));
      for (const Index chunk_bytes : {Index{0}, l2, l2 / 2, l2 / 4, l1_share()}) {
        all.push_back(panel_tiling(vectors, chunk_bytes, 1));
        // Runs of three are that common in a random pattern of 35% density, and save nothing there.
        if (frame_.stacking > 0.3 && tallest > 1)
          all.push_back(panel_tiling(vectors, chunk_bytes, tallest));
      }
    }
    return all;
  }

 private:
  // The widest panels pay only where they spare a second pass over the pattern.
  [[nodiscard]] std::vector<Index> panel_widths() const {
    const Index all = ceil_div(width_, lanes_);
    std::vector<Index> widths;
    if (frame_.block.area() == 1 && all > kMostPanelVectors &&
        all <= most_element_vectors(target_.vector_bytes)) {
      widths.push_back(all);
    }
    for (Index vectors = std::min<Index>(kMostPanelVectors, all); vectors > 0; --vectors)
      widths.push_back(vectors);
    return widths;
  }

  [[nodiscard]] bool is_small_square() const {
    return frame_.block.rows == depth_ && depth_ <= kLargestSmallSide;
  }

  [[nodiscard]] int most_rows(Index vectors) const {
    const auto width = static_cast<int>(vectors);
    return is_small_square()
               ? most_unrolled_rows(target_.vector_registers, width, static_cast<int>(depth_))
               : most_tile_rows(target_.vector_registers, width);
  }

  // The rest is for the values and the sums that stream through.
  [[nodiscard]] Index l1_share() const { return target_.l1_bytes * 5 / 6; }

  // For one vector, read at random from a panel of this size. Only a block's first strip goes past
  // L2.
  [[nodiscard]] double load_cycles(double footprint, double strips) const {
    const double l2 = real(target_.l2_bytes);
    if (footprint <= real(l1_share())) return 0;
    const double beyond_l2 = footprint <= l2 / 4   ? 0
                             : footprint <= l2 / 2 ? 0.25
                             : footprint <= l2     ? 0.6
                                                   : 2.25;
    // CPUs with AVX2 alone bring in half a line a cycle, and single elements wait for that.
    const double narrow_path = target_.vector_bytes == 32 && frame_.block.area() == 1 ? 1.5 : 1;
    return (1 - frame_.locality) * (1.75 + beyond_l2 / strips) * narrow_path *
           target_.vector_bytes / 64;
  }

  // For one byte of values, read in order.
  [[nodiscard]] double stream_cycles(double block_bytes) const {
    return blocks_ * block_bytes <= real(target_.l2_bytes) / 2 ? 1.0 / 40 : 1.0 / 24;
  }

  // For one vector, packed or stored in pieces of `vectors`.
  [[nodiscard]] double copy_cycles(double vectors) const {
    const double bytes = (inputs_ * real(frame_.block.cols) + lines_ * real(frame_.block.rows)) *
                         real(width_ * unit_);
    const double per_line = bytes <= real(target_.l2_bytes) ? 4 : 10;
    return std::max(2.0, per_line * (vectors * target_.vector_bytes / 64 + 1) / vectors);
  }

  [[nodiscard]] Tiling vector_tiling() const {
    const auto [rows, depth] = frame_.block;
    const double area = real(rows * depth);
    double per_block = 1.15;
    double per_line = 4;
    if (is_in_quads(static_cast<int>(rows), static_cast<int>(depth)) &&
        frame_.dtype == sum_type(frame_.dtype)) {
      per_block = 1.8 + 0.6 * real(ceil_div(rows * depth, 4));
      per_line = 4 + 0.6 * area;
    } else if (area > 1 &&
               is_flat(static_cast<int>(rows), static_cast<int>(depth), static_cast<int>(lanes_))) {
      per_block = 3.5 + 1.5 * real(ceil_div(rows * depth, lanes_));
      per_line = 10 + area;
    } else if (area > 1) {
      const Index along = frame_.by_columns || depth == 1 ? rows : depth;
      const double vectors = area / real(along) * real(ceil_div(along, lanes_));
      per_block = 6 + vectors * (along % lanes_ == 0 ? 1 : 1.5);
      per_line = 20 + 4 * real(rows);
    }
    const double block_bytes = area * real(area > 1 ? size_of(frame_.dtype) : unit_) + 4;
    per_block = overlapped(per_block, block_bytes * stream_cycles(block_bytes));

    // Columns take turns on each step's values while those are in cache.
    constexpr Index kMostColumns = 8;
    // Long bands, since storing one costs more than its few elements do.
    constexpr Index kBandRows = 1024;
    // For one column, blocks are read where they lie, and each step's end breaks their stream.
    const Index stretch = width_ == 1 && area > 1 ? 8 : 1;
    return {.vector_path = true,
            .vectors = std::min(width_, kMostColumns),
            .chunk_lines = kMaxSide,
            .band_lines = ceil_div(stretch * kBandRows, rows),
            .step_elements = stretch * Tiling{}.step_elements,
            .cycles = real(width_) * (blocks_ * per_block + lines_ * per_line +
                                      (width_ > 1 ? inputs_ * real(depth) : 0)),
            .line_cost = per_line / per_block};
  }

  // Two strips take two vectors at a time, and one takes four. Each turn loads the values, and with
  // fewer vectors waits for as long.
  [[nodiscard]] double matrix_block_cycles(double vectors, double footprint) const {
    const double strips = real(frame_.block.rows / piece_.rows);
    const double together = strips > 1 ? 2 : 4;
    const double turns = std::ceil(vectors / together);
    const double products = strips * real(depth_ / piece_.cols) * turns * together;
    const double block_bytes = real(frame_.block.rows * depth_ * unit_);
    const double passes = std::ceil(strips / 2);
    return overlapped(products * matrix_cycles(piece_.rows),
                      passes * real(depth_) * turns * together * load_cycles(footprint, passes) +
                          block_bytes * (stream_cycles(block_bytes) + (turns - 1) / 64));
  }

  // Without `chunk_bytes`, the dense operand is read in place.
  [[nodiscard]] Tiling panel_tiling(Index most_vectors, Index chunk_bytes,
                                    int tallest_stack) const {
    const Index row_bytes = most_vectors * target_.vector_bytes;
    const Index line_bytes = depth_ * row_bytes;
    const auto lines_in = [](Index bytes, Index each) { return std::max<Index>(1, bytes / each); };
    // Of the 8 MB that a thread may take.
    constexpr Index kResidentBytes = Index{4} << 20;
    const Index sums_bytes = frame_.block.rows * row_bytes;
    Tiling tiling{
        .pairs = pairs_,
        .packs = chunk_bytes > 0,
        .vectors = most_vectors,
        .tallest_stack = tallest_stack,
        .chunk_lines = chunk_bytes > 0 ? lines_in(std::min(chunk_bytes, kResidentBytes), line_bytes)
                                       : kMaxSide,
        .resident_lines = lines_in(kResidentBytes, line_bytes),
        .chunked_band_lines = lines_in(std::min(target_.l2_bytes, kResidentBytes) / 4, sums_bytes),
        // A transposing store wants long rows; any other wants its sums in the L1 cache.
        .band_lines =
            lines_in(frame_.dense_transposed ? std::min(target_.l2_bytes, kResidentBytes) / 8
                                             : target_.l1_bytes / 3,
                     sums_bytes)};

    const Index all_vectors = ceil_div(width_, lanes_);
    const Index panels = ceil_div(all_vectors, most_vectors);
    const double vectors = real(all_vectors) / real(panels);
    const double rows = real(frame_.block.rows);
    const double strips = real(ceil_div(frame_.block.rows, most_rows(most_vectors)));
    const double height = rows / strips;
    const bool is_small = is_small_square() && strips == 1;

    const double footprint = real(std::min(tiling.chunk_lines, frame_.grid.cols) * line_bytes);
    // In place, rows are likely to straddle cache lines, and far apart they crowd a few cache sets.
    const bool is_strided = !tiling.packs && !is_small && width_ * unit_ > kLongRowBytes;
    const double misaligned = tiling.packs ? 0 : (is_small || is_strided ? 0.7 : 0.2) * vectors;
    const double spread = tiling.packs ? 1 : 2 * real(panels);
    // One step of the sum: multiply-adds, loads, and unless it is unrolled, prefetches and a loop.
    // What a stack does once, each of its elements does a share of.
    const double shared =
        1 - std::pow(frame_.stacking, 3) * (1 - 1 / std::min(real(tallest_stack), 3.5));
    const double instructions =
        height * vectors + height + shared * (vectors + (is_small ? 2.5 : vectors + 5));
    // A stack has an index for every step, which a stored block of its height has not.
    const double arithmetic =
        std::max({height * vectors / 2 * (tallest_stack > 1 ? 1.1 : 1),
                  instructions / kInstructionsPerCycle, is_small ? 0.0 : 4.0}) +
        shared * misaligned;
    const double traffic = shared * vectors * load_cycles(footprint * spread, strips) *
                               (tiling.packs ? 1 : 1 + 1 / vectors) +
                           height * real(unit_) * stream_cycles(real(depth_ * unit_) * rows);
    const double per_block = in_matrices_
                                 ? matrix_block_cycles(vectors, footprint * spread)
                                 : strips * (real(depth_) * overlapped(arithmetic, traffic) +
                                             (is_small && depth_ == 1 ? 0 : 3));

    const double chunks = real(ceil_div(frame_.grid.cols, tiling.chunk_lines));
    const double further_segments = std::min(blocks_, lines_ * std::max(chunks - 1, 0.0));
    const double per_segment = strips * (is_small ? 4 : 20);
    // Most stacked lines have a rest.
    const double per_line = (tallest_stack > 1 ? 2 : 1) * (per_segment + rows * vectors) +
                            rows * vectors * copy_cycles(vectors);
    // Pieces of long rows come no faster to a kernel than to the reading half of a copy.
    const double copied_lines = packed_lines(tiling) + (is_strided ? inputs_ / 2 : 0);
    tiling.cycles =
        real(panels) * (blocks_ * per_block + lines_ * per_line +
                        further_segments * (per_segment + (is_small ? 2.5 : 5) * rows * vectors) +
                        copied_lines * real(depth_) * vectors * copy_cycles(vectors));
    tiling.line_cost = per_line / per_block;
    return tiling;
  }

  [[nodiscard]] double packed_lines(const Tiling& tiling) const {
    if (!tiling.packs) {
      // The shared copy is written by some threads and read by others.
      const bool is_usable = !frame_.dense_transposed && frame_.dtype == sum_type(frame_.dtype) &&
                             width_ % lanes_ == 0;
      return is_usable ? 0
                       : 1.5 * real(frame_.groups * frame_.grid.cols) * blocks_ /
                             std::max(real(frame_.num_blocks), 1.0);
    }
    if (frame_.grid.cols <= tiling.resident_lines) return inputs_;
    const double bands = std::ceil(lines_ / real(tiling.chunked_band_lines));
    // A transposition moves a whole square for a single line.
    const Index moved = frame_.dense_transposed ? ceil_div(lanes_, frame_.block.cols) : 1;
    return std::max(inputs_, std::min(blocks_ * (1 - frame_.locality) * real(moved),
                                      bands * real(frame_.grid.cols)));
  }

  const Frame& frame_;
  const Target& target_;
  Index width_;
  Index lanes_;
  Index unit_;
  // What a matrix register would hold of a block, and whether they are used.
  Shape piece_;
  bool in_matrices_;
  bool pairs_;
  // A block's summed side in the panel kernels' units.
  Index depth_;
  // One thread's blocks, output lines, and the input lines that they touch.
  double blocks_;
  double lines_;
  double inputs_;
};

Tiling cheapest(const std::vector<Tiling>& all) {
  return *std::min_element(all.begin(), all.end(),
                           [](const Tiling& a, const Tiling& b) { return a.cycles < b.cycles; });
}

}  // namespace

std::vector<Tiling> candidate_tilings(const Frame& frame, const Target& target, Index width,
                                      Index parts) {
  return ProductModel(frame, target, width, parts).candidates();
}

Tiling choose_tiling(const Frame& frame, const Target& target, Index width, Index parts) {
  return cheapest(candidate_tilings(frame, target, width, parts));
}

Tiling choose_tiling(const Frame& frame, const Target& target, const Schedule& schedule) {
  return cheapest(candidate_tilings(frame, target, schedule));
}

std::vector<Tiling> candidate_tilings(const Frame& frame, const Target& target,
                                      const Schedule& schedule) {
  double units = 0;
  double weighted_width = 0;
  double weighted_length = 0;
  for (const Task& task : schedule.tasks) {
    const double width =
        real(schedule.boundaries[task.pieces.end] - schedule.boundaries[task.pieces.begin]);
    const double length = real(task.blocks.size());
    units += length * width;
    weighted_width += length * width * width;
    weighted_length += length * width * length;
  }
  if (units == 0) return candidate_tilings(frame, target, schedule.boundaries.back(), 1);
  return candidate_tilings(frame, target, std::llround(weighted_width / units),
                           std::llround(real(frame.num_blocks) * units / weighted_length));
}

SampledTiling choose_sampled_tiling(const Frame& frame, const Target& target, Index inner) {
  const Index lanes = lanes_of(frame, target);
  const auto [rows, cols] = frame.block;
  constexpr Index kSide = kMatrixRegisterSide;
  if (suits_matrix_registers(frame, target, std::min(rows, kSide), std::min(inner / 2, kSide)) &&
      2 * cols >= lanes) {
    const double per_register =
        real(ceil_div(inner, 2 * kSide)) * 2 * matrix_cycles(std::min(rows, kSide)) + 4 * kSide;
    return {.pairs = true,
            .cycles = real(frame.num_blocks * ceil_div(rows, kSide) * ceil_div(cols, lanes)) *
                      per_register};
  }
  const bool pairs = has_pairs(frame, target);
  const Index depth = ceil_div(inner, pairs ? 2 : 1);
  // A step takes a multiply-add for each row, and a vector of B that a few rows share, from L2 or
  // L3.
  const auto step = [&, height = rows](Index most_rows) {
    return std::max(real(height) / 2, 2.5 * real(ceil_div(height, most_rows)));
  };
  const double strips = real(ceil_div(cols, lanes)) * (real(depth) * step(8) + 2 * real(rows) + 10);
  const double dots = real(cols) * (real(ceil_div(depth, lanes)) * step(4) + 3 * real(rows) + 5);
  return {.dots = dots < strips,
          .pairs = pairs,
          .cycles = real(frame.num_blocks) * std::min(dots, strips)};
}

Index size_class(Index size) {
  constexpr Index kLargest = 8192;
  if (size > 4 && size <= 8) return 8;
  if (size > 8 && size <= 128) return round_up(size, 16);
  if (size <= 4) return size;
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(std::min(size, kLargest))));
}

int useful_threads(double cycles, const Target& target) {
  // Once there is a team, a further thread adds less to its start.
  const double threads = std::max(cycles / kTeamCycles, 2 * cycles / kTeamCycles - 2);
  return static_cast<int>(std::clamp(threads, 1.0, static_cast<double>(target.tiles)));
}

}  // namespace tilemul
