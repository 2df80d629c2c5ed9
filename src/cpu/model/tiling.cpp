#include "cpu/model/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "cpu/kernel_limits.hpp"
#include "cpu/model/kernel_costs.hpp"
#include "cpu/model/machine.hpp"
#include "cpu/slab_limits.hpp"
#include "support/numbers.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// When rows are longer than this, the hardware does not prefetch a panel from row to row.
constexpr Index kLongRowBytes = 256;
// The most that a thread keeps packed: half of the 8 MB of scratch memory that it may take.
constexpr Index kResidentBytes = Index{4} << 20;

// The cycles to read a random cache line from L2. kBeyondL2Cycles is the mean extra cost: none at
// first, and more as the panel outgrows a quarter, a half and all of that cache.
constexpr double kL2LineCycles = 1.75;
constexpr std::array kBeyondL2Cycles{0.0, 0.25, 0.6, 2.25};
// CPUs with only AVX2 load half a cache line per cycle, which slows 1×1 blocks down.
constexpr double kNarrowPathSlowdown = 1.5;
// The rates at which values stream in: from the L2 cache, and from beyond it.
constexpr double kNearBytesPerCycle = 40;
constexpr double kFarBytesPerCycle = 24;
// A copy reads a cache line and writes another; at best it takes a load and a store for a vector.
constexpr double kNearCopyCycles = 4;
constexpr double kFarCopyCycles = 10;
constexpr double kLeastCopyCycles = 2;
// A shared copy is written by some threads and read by others.
constexpr double kSharedCopySlowdown = 1.5;

// Adds what the caches, packing and storing cost to a kernel's own estimate.
class SpmmModel {
 public:
  SpmmModel(const CanonicalProblem& problem, const Target& target, Index width, Index parts)
      : problem_(problem),
        target_(target),
        width_(std::max<Index>(width, 1)),
        unit_(size_of(sum_type(problem.dtype))),
        lanes_(target.vector_bytes / unit_),
        blocks_(real(problem.num_blocks) / real(parts)),
        block_rows_(real(problem.groups * problem.grid.rows) / real(parts)),
        // Neighbouring rows of a banded matrix read the same inputs; random rows read all.
        block_cols_(
            std::min(blocks_, real(problem.groups * problem.grid.cols) *
                                  (1 - problem.locality + problem.locality / real(parts)))) {}

  [[nodiscard]] std::vector<Tiling> candidates() const {
    std::vector<const SpmmKernel*> kernels = spmm_kernels(target_.isa, problem_.dtype);
    if (problem_.dtype == DType::int8) return int8_tilings(kernels);
    std::erase_if(kernels, [&](const SpmmKernel* kernel) {
      return problem_.block.cols % kernel->arithmetic.steps != 0;
    });
    std::vector<Tiling> by_column;
    for (const SpmmKernel* kernel : kernels) {
      if (kernel->most_vectors == 0) add_vector_tiling(by_column, *kernel);
    }
    std::vector<Tiling> by_panel;
    const Index all = ceil_div(width_, lanes_);
    const Index l2 = target_.l2_bytes;
    // Panels beyond the usual width pay only where they spare a second pass over the pattern.
    for (Index vectors = all; vectors > 0;
         vectors = std::min<Index>(vectors - 1, kMostPanelVectors)) {
      for (const Index chunk_bytes : {Index{0}, l2, l2 / 2, l2 / 4, l1_share()}) {
        for (const SpmmKernel* kernel : kernels) {
          if (vectors <= kernel->most_vectors)
            add_panel_tiling(by_panel, *kernel, vectors, chunk_bytes);
        }
      }
    }
    const auto widens = [&](const Tiling& tiling) {
      return tiling.kernel->weights != problem_.dtype;
    };
    for (std::vector<Tiling>* family : {&by_column, &by_panel}) {
      if (!std::ranges::all_of(*family, widens)) std::erase_if(*family, widens);
    }
    by_column.insert(by_column.end(), by_panel.begin(), by_panel.end());
    return by_column;
  }

 private:
  // The panel's share of the L1 cache. The rest is for the values and the sums that stream through.
  [[nodiscard]] Index l1_share() const { return target_.l1_bytes * 5 / 6; }

  [[nodiscard]] SpmmCase case_for(const SpmmKernel& kernel, Index index_bytes) const {
    const auto [rows, cols] = problem_.block;
    const int steps = kernel.arithmetic.steps;
    const Index edge = problem_.shape.cols - (problem_.grid.cols - 1) * cols;
    const double bytes = real(rows * cols * size_of(kernel.weights) + index_bytes);
    const bool is_near = blocks_ * bytes <= real(target_.l2_bytes) / 2;
    return {.rows = static_cast<int>(rows),
            .depth = static_cast<int>(cols / steps),
            .edge_depth = static_cast<int>(ceil_div(edge, steps)),
            .by_columns = problem_.by_columns,
            .supernode_share = problem_.supernode_share,
            .steps = steps,
            .lanes = static_cast<int>(lanes_),
            .vector_bytes = target_.vector_bytes,
            .registers = target_.vector_registers,
            .terms = static_cast<int>(cols),
            .has_near_values = is_near,
            .weight_cycles = bytes / (is_near ? kNearBytesPerCycle : kFarBytesPerCycle)};
  }

  void add_vector_tiling(std::vector<Tiling>& all, const SpmmKernel& kernel) const {
    const SpmmCase given = case_for(kernel, sizeof(std::uint32_t));
    if (!kernel.accepts(given)) return;
    const SpmmCost cost = kernel.cost(given);
    const double per_block = overlapped(cost.per_block, given.weight_cycles);
    // Columns take turns on each step's values while those are in cache.
    constexpr Index kMostColumns = 8;
    // Bands are long, since the fixed cost of storing a band outweighs that of a few elements.
    constexpr Index kBandElements = 1024;
    // With one column, steps are longer: blocks stream in from where they lie, and the end of each
    // step breaks that stream.
    const Index stretch = width_ == 1 && problem_.block.area() > 1 ? 8 : 1;
    all.push_back(
        {.kernel = &kernel,
         .vectors = std::min(width_, kMostColumns),
         .chunk_cols = kMaxSide,
         .band_rows = ceil_div(stretch * kBandElements, given.rows),
         .step_elements = stretch * Tiling{}.step_elements,
         .cycles = real(width_) * (blocks_ * per_block + block_rows_ * cost.per_block_row +
                                   (width_ > 1 ? block_cols_ * given.depth : 0)),
         .row_cost = cost.per_block_row / per_block});
  }

  [[nodiscard]] double density() const {
    return real(problem_.num_blocks) /
           std::max(real(problem_.groups) * real(problem_.grid.area()), 1.0);
  }

  // The probability that `terms` terms of a strip of slabs hold a block, if blocks lie at random.
  [[nodiscard]] double share_in_use(Index terms) const {
    return 1 - std::pow(1 - density(), real(ceil_div(kSlabRows, problem_.block.rows) *
                                            ceil_div(terms, problem_.block.cols)));
  }

  void add_slab_tiling(std::vector<Tiling>& all, const SpmmKernel& kernel, Index span) const {
    // To quantise a vector of the operand and to store one of the output, with no transposition.
    constexpr double kQuantizeCycles = 3;
    constexpr double kStoreCycles = 2;
    // The rate from memory, since the layers of a model evict each other's slabs from the caches.
    constexpr double kSlabBytesPerCycle = 10;
    // To expand a slab into the L2 cache. Memory at its slowest delivers a third of a slab in that
    // time, so compression must save at least a third.
    constexpr double kExpandCycles = 130;
    constexpr double kMostKept = 2.0 / 3;
    // To move a piece of a block into its slab. Only products that are not bound pay that.
    constexpr double kFillCycles = 1;
    // These bound the memory for each stored element: the first for the slabs, and the second for
    // the table of their offsets.
    constexpr double kMostBytes = 64;
    constexpr double kLeastDensity = 1.0 / 512;
    const auto [rows, cols] = problem_.block;
    const Index in_span = ceil_div(span * cols, kSlabTerms);
    const Index spans = ceil_div(problem_.grid.cols, span);
    const Index token_bytes = std::max<Index>(spans, 1) * in_span * kSlabTerms;
    if (rows > kSlabBandRows || in_span > kMostSlabsInSpan ||
        token_bytes * kSlabBandRows > kResidentBytes || density() < kLeastDensity ||
        share_in_use(kSlabTerms) > kMostBytes * density()) {
      return;
    }
    SpmmCase given = case_for(kernel, 0);
    // Every panel reads all weights again, so a panel takes as much of L2 as the weights leave
    // free.
    const Index tokens =
        std::clamp<Index>(target_.l2_bytes * 2 / 5 / token_bytes / kSlabTokens, 1, 8) * kSlabTokens;
    const double panels = real(ceil_div(width_, tokens));
    given.mean_vectors = real(width_) / panels;
    if (!kernel.accepts(given)) return;
    const SpmmCost cost = kernel.cost(given);
    const double strips = std::ceil(block_rows_ * real(rows) / kSlabRows);
    const double segments = strips * real(spans) * share_in_use(span * cols);
    const double slabs =
        strips * real(ceil_div(problem_.grid.cols * in_span, span)) * share_in_use(kSlabTerms);
    const Index piece = problem_.by_columns || cols % kTermsInUnit != 0 ? 1
                        : cols == kTermsInUnit && rows % 4 == 0         ? 4 * kTermsInUnit
                                                                        : kTermsInUnit;
    // Filling counts only for blocks that the strips kernel reads in place. Other blocks are packed
    // on each call either way.
    const double filling =
        piece > 1 && cols == kTermsInUnit ? blocks_ * real(rows * cols / piece) * kFillCycles : 0;
    const double copies =
        real(width_) / real(lanes_) *
        (block_cols_ * real(cols) * kQuantizeCycles + block_rows_ * real(rows) * kStoreCycles);
    const double units_in_use = 1 - std::pow(1 - density(), real(ceil_div(kTermsInUnit, cols)));
    const double kept = units_in_use / share_in_use(kSlabTerms);
    const bool compresses = kernel.arithmetic.in_matrix_registers && kept < kMostKept;
    const double multiplying = overlapped(
        slabs * (cost.per_block + (compresses ? kExpandCycles : 0)) + segments * cost.per_revisit,
        slabs * kSlabBytes * (compresses ? kept : 1) / kSlabBytesPerCycle);
    all.push_back({.kernel = &kernel,
                   .packs = true,
                   .vectors = tokens,
                   .chunk_cols = span,
                   .resident_cols = kMaxSide,
                   .chunked_band_rows = kSlabBandRows / rows,
                   .band_rows = kSlabBandRows / rows,
                   .cycles = panels * (multiplying + filling) + copies,
                   .compresses = compresses});
  }

  // The operand is always packed, and a chunk is a span, which stays in the L1 cache.
  [[nodiscard]] std::vector<Tiling> int8_tilings(std::span<const SpmmKernel* const> kernels) const {
    // To quantise and transpose a vector of the operand.
    constexpr double kQuantizeCycles = 4;
    constexpr Index kMostColumns = 8;
    // Enough rows that many segments of a span are equally long, and few enough for the L2 cache.
    constexpr Index kBandBytes = 64 << 10;
    // The sums of single columns are short, so enough of them fit in the L1 cache.
    constexpr Index kColumnBandBytes = 16 << 10;
    const Index span = blocks_in_span(problem_.block.cols, density());
    std::vector<Tiling> all;
    for (const SpmmKernel* kernel : kernels) {
      if (kernel->packing == Packing::slabs) {
        add_slab_tiling(all, *kernel, span);
        continue;
      }
      const bool by_column = kernel->most_vectors == 0;
      const Index all_vectors = by_column ? width_ : ceil_div(width_, lanes_);
      const Index vectors = std::min(all_vectors, by_column ? kMostColumns : kernel->most_vectors);
      const double passes = real(by_column ? width_ : ceil_div(all_vectors, vectors));
      SpmmCase given = case_for(*kernel, sizeof(std::uint32_t));
      given.depth = static_cast<int>(units_of_block(problem_.block.cols));
      given.mean_vectors = real(all_vectors) / passes;
      if (!kernel->accepts(given)) continue;
      const SpmmCost cost = kernel->cost(given);
      const Index row_bytes = vectors * (by_column ? unit_ : target_.vector_bytes);
      const double segments =
          std::min(blocks_ + block_rows_, block_rows_ * real(ceil_div(problem_.grid.cols, span)));
      const double copies = real(width_) / real(lanes_) *
                            (block_cols_ * real(problem_.block.cols) * kQuantizeCycles +
                             block_rows_ * given.rows * kNearCopyCycles);
      const Index band_rows = std::max<Index>(
          1, (by_column ? kColumnBandBytes : kBandBytes) / (given.rows * row_bytes));
      all.push_back(
          {.kernel = kernel,
           .packs = true,
           .vectors = vectors,
           .chunk_cols = span,
           .resident_cols = kResidentBytes * kTermsInUnit / (problem_.block.cols * row_bytes),
           .chunked_band_rows = band_rows,
           .band_rows = band_rows,
           .step_elements = 4 * Tiling{}.step_elements,
           .cycles = passes * (blocks_ * cost.per_block + segments * cost.per_revisit) + copies,
           .row_cost = cost.per_block_row / cost.per_block});
    }
    return all;
  }

  // A `chunk_bytes` of 0 means that the dense operand is read in place.
  void add_panel_tiling(std::vector<Tiling>& all, const SpmmKernel& kernel, Index vectors,
                        Index chunk_bytes) const {
    const Index all_vectors = ceil_div(width_, lanes_);
    const double panels = real(ceil_div(all_vectors, vectors));
    SpmmCase given = case_for(kernel, 0);
    given.vectors = static_cast<int>(vectors);
    given.mean_vectors = real(all_vectors) / panels;
    given.packs = chunk_bytes > 0;
    given.is_compact = given.packs || width_ == vectors * lanes_;
    given.is_scattered = !given.packs && width_ * unit_ > kLongRowBytes;
    if (!kernel.accepts(given)) return;

    Tiling tiling = cache_tiles(kernel, given, chunk_bytes);
    const Index packed_bytes = std::min(tiling.chunk_cols, problem_.grid.cols) * given.depth *
                               vectors * target_.vector_bytes;
    // In place, the other panels' rows lie in between, and crowd the caches as if they were twice
    // as many.
    price_memory(given, real(packed_bytes) * (given.packs ? 1 : 2 * panels));
    const SpmmCost cost = kernel.cost(given);

    const double row_copy = given.mean_vectors * given.copy_cycles;
    const double per_block_row = cost.per_block_row + given.rows * row_copy;
    const double chunks = real(ceil_div(problem_.grid.cols, tiling.chunk_cols));
    const double revisits = std::min(blocks_, block_rows_ * std::max(chunks - 1, 0.0));
    tiling.cycles = panels * (blocks_ * cost.per_block + block_rows_ * per_block_row +
                              revisits * cost.per_revisit + block_cols_ * cost.per_block_column +
                              packed_block_cols(tiling) * given.depth * row_copy);
    tiling.row_cost = per_block_row / cost.per_block;
    all.push_back(tiling);
  }

  [[nodiscard]] Tiling cache_tiles(const SpmmKernel& kernel, const SpmmCase& given,
                                   Index chunk_bytes) const {
    const Index row_bytes = Index{given.vectors} * given.vector_bytes;
    const auto fitting = [&](Index bytes, Index side) {
      return std::max<Index>(1, bytes / (side * row_bytes));
    };
    const Index l2 = std::min(target_.l2_bytes, kResidentBytes);
    return {.kernel = &kernel,
            .packs = given.packs,
            .vectors = given.vectors,
            .tallest_supernode = kernel.packing == Packing::supernodes
                                     ? tallest_column(given.registers, given.vectors)
                                     : 1,
            .chunk_cols = given.packs ? fitting(std::min(chunk_bytes, kResidentBytes), given.depth)
                                      : kMaxSide,
            .resident_cols = fitting(kResidentBytes, given.depth),
            // Sums that wait for the next chunk share L2 with the panel and the values.
            .chunked_band_rows = fitting(l2 / 4, given.rows),
            // A transposing store needs a tall band, to write long rows. Any other store needs its
            // sums in the L1 cache.
            .band_rows =
                fitting(problem_.dense_transposed ? l2 / 8 : target_.l1_bytes / 3, given.rows)};
  }

  // Sets the cycles of loads and copies, for a panel that spreads over `footprint` bytes.
  void price_memory(SpmmCase& given, double footprint) const {
    const double l2 = real(target_.l2_bytes);
    const double cache_lines = real(target_.vector_bytes) / kCacheLine;
    if (footprint > real(l1_share())) {
      const bool is_narrow = target_.vector_bytes == 32 && problem_.block.area() == 1;
      const double misses =
          (1 - problem_.locality) * cache_lines * (is_narrow ? kNarrowPathSlowdown : 1);
      const int outgrown = footprint > l2 ? 3 : footprint > l2 / 2 ? 2 : footprint > l2 / 4 ? 1 : 0;
      given.near_load_cycles = misses * kL2LineCycles;
      given.far_load_cycles = misses * kBeyondL2Cycles[outgrown];
    }
    const double dense_bytes =
        (block_cols_ * real(problem_.block.cols) + block_rows_ * given.rows) * real(width_ * unit_);
    // A piece of a row touches one more cache line than it fills.
    given.copy_cycles =
        std::max(kLeastCopyCycles, (dense_bytes <= l2 ? kNearCopyCycles : kFarCopyCycles) *
                                       sharing_slowdown() * (cache_lines + 1 / given.mean_vectors));
  }

  [[nodiscard]] double packed_block_cols(const Tiling& tiling) const {
    if (!tiling.packs) {
      const bool is_usable = !problem_.dense_transposed &&
                             problem_.dtype == sum_type(problem_.dtype) && width_ % lanes_ == 0;
      return is_usable ? 0
                       : kSharedCopySlowdown * real(problem_.groups * problem_.grid.cols) *
                             blocks_ / std::max(real(problem_.num_blocks), 1.0);
    }
    if (problem_.grid.cols <= tiling.resident_cols) return block_cols_;
    const double bands = std::ceil(block_rows_ / real(tiling.chunked_band_rows));
    // A transposition moves a whole square for a single block column.
    const Index moved = problem_.dense_transposed ? ceil_div(lanes_, problem_.block.cols) : 1;
    return std::max(block_cols_, std::min(blocks_ * (1 - problem_.locality) * real(moved),
                                          bands * real(problem_.grid.cols)));
  }

  const CanonicalProblem& problem_;
  const Target& target_;
  Index width_;
  Index unit_;
  Index lanes_;
  // One thread's blocks, its block rows, and the block columns that they touch.
  double blocks_;
  double block_rows_;
  double block_cols_;
};

SddmmCase case_for(const SddmmKernel& kernel, const CanonicalProblem& problem, const Target& target,
                   Index inner) {
  return {static_cast<int>(problem.block.rows), static_cast<int>(problem.block.cols), inner,
          ceil_div(inner, kernel.arithmetic.steps),
          static_cast<int>(target.vector_bytes / size_of(kernel.arithmetic.sum))};
}

template <class Candidate>
Candidate cheapest(const std::vector<Candidate>& all) {
  return std::ranges::min(all, {}, &Candidate::cycles);
}

}  // namespace

std::vector<Tiling> candidate_tilings(const CanonicalProblem& problem, const Target& target,
                                      Index width, Index parts) {
  return SpmmModel(problem, target, width, parts).candidates();
}

Tiling choose_tiling(const CanonicalProblem& problem, const Target& target, Index width,
                     Index parts) {
  return cheapest(candidate_tilings(problem, target, width, parts));
}

std::vector<Tiling> candidate_tilings(const CanonicalProblem& problem, const Target& target,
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
  if (units == 0) return candidate_tilings(problem, target, schedule.boundaries.back(), 1);
  return candidate_tilings(problem, target, std::llround(weighted_width / units),
                           std::llround(real(problem.num_blocks) * units / weighted_length));
}

TilingRecord record_of(const Tiling& tiling, const Target& target) {
  return {name_of(*tiling.kernel), target.vector_bytes, tiling.by_column() ? 0 : tiling.vectors,
          tiling.packs ? tiling.chunk_cols : 0, tiling.tallest_supernode};
}

Tiling choose_tiling(const CanonicalProblem& problem, const Target& target,
                     const Schedule& schedule, const std::optional<TilingRecord>& measured) {
  const std::vector<Tiling> all = candidate_tilings(problem, target, schedule);
  std::vector<Tiling> matching = all;
  std::erase_if(matching, [&](const Tiling& tiling) {
    if (!measured) return false;
    TilingRecord record = record_of(tiling, target);
    if (measured->kernel.empty()) record.kernel.clear();
    return record != *measured;
  });
  const Tiling best = cheapest(matching.empty() ? all : matching);
  return is_granted(best.kernel->arithmetic) ? best : choose_tiling(problem, target, schedule);
}

double sampled_cycles(const SddmmKernel& kernel, const CanonicalProblem& problem,
                      const Target& target, Index inner) {
  return real(problem.num_blocks) * kernel.cost(case_for(kernel, problem, target, inner));
}

std::vector<SampledTiling> candidate_sampled_tilings(const CanonicalProblem& problem,
                                                     const Target& target, Index inner) {
  std::vector<SampledTiling> all;
  for (const SddmmKernel* kernel : sddmm_kernels(target.isa, problem.dtype)) {
    if (kernel->accepts(case_for(*kernel, problem, target, inner)))
      all.push_back({kernel, sampled_cycles(*kernel, problem, target, inner)});
  }
  const auto widens = [&](const SampledTiling& tiling) {
    return tiling.kernel->arithmetic.operand != problem.dtype;
  };
  if (!std::ranges::all_of(all, widens)) std::erase_if(all, widens);
  return all;
}

SampledTiling choose_sampled_tiling(const CanonicalProblem& problem, const Target& target,
                                    Index inner) {
  const SampledTiling best = cheapest(candidate_sampled_tilings(problem, target, inner));
  return is_granted(best.kernel->arithmetic) ? best : choose_sampled_tiling(problem, target, inner);
}

int useful_threads(double cycles, const Target& target) {
  // Each thread after the second needs less work to pay off than starting the team did.
  const double starts = cycles / (kTeamCycles * sharing_slowdown());
  const double threads = std::max(starts, 2 + 2 * sharing_slowdown() * (starts - 2));
  return static_cast<int>(std::clamp(threads, 1.0, static_cast<double>(target.tiles)));
}

}  // namespace tilemul::cpu
