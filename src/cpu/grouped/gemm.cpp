// Products of dense experts. Few tokens use each weight, so the weights stream from memory once,
// and each piece is prefetched while the one before it is multiplied. An *item* of work is some
// tokens times some columns. *Rounds* cut its depth, and *bands* its columns:
//
//               band 0   band 1                  for each round:
//             ┌────────┬────────┐                  pack the tokens' part of it
//    round 0  │   0    │   1    │                  for each band:
//             ├────────┼────────┤  weights           pack the piece, unless it can be read in place
//    round 1  │   2    │   3    │                    sums += tokens × piece
//             └────────┴────────┘                    in the last round, store the band's sums
//
// Weights stored as [K, N] are the kernel's right operand, and go in short rounds of one band.
// Weights stored as [N, K] are its left operand, and go in long rounds of narrow bands; the sums
// then come out transposed. Either way, a piece is a few long rows in memory.

#include "cpu/grouped/gemm.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/runtime/team.hpp"
#include "cpu/runtime/workspace.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// Enough to use each packed weight well, and few enough that tokens and sums share the L2 cache.
constexpr Index kMostTokens = 160;
// Rows far apart evict each other from the L1 cache, so more tokens than this repay a copy.
constexpr Index kMostTokensInPlace = 96;
// Items are cut at multiples of this, which no strip or granule exceeds.
constexpr Index kColumnGrain = 64;
// Bands of [N, K] weights: whole register tiles of 4, 6 or 8 rows, or two of AMX's patches.
constexpr Index kBandOfTiles = 24;
constexpr Index kBandOfMatrices = 64;
constexpr Index kPageBytes = 4096;
// One core's memory bandwidth, for the estimate that shares out the work.
constexpr double kBytesPerCycle = 4;
// Threads finish at most one item apart, and usually a small one, since the largest go first.
constexpr Index kItemsPerThread = 4;

struct Item {
  const Gemm* product;
  /// Null if the sum has no terms.
  const GemmKernel* kernel;
  Range tokens;
  Range cols;
  /// The length of a round and the width of a band, in elements.
  Index round;
  Index band;
  double cycles;
};

bool lies_along_depth(const Gemm& product) {
  const ConstMatrixRef& weights = product.weights;
  if (product.depth == 1 || product.extent.cols == 1) return product.depth > 1;
  return std::abs(weights.row_stride) < std::abs(weights.col_stride);
}

// The next piece of [begin, end). Pieces are whole granules, so that they can be read in place. Any
// remainder, shorter than a granule, forms the last piece.
Range next_piece(Index begin, Index end, Index most, Index granule) {
  const Index length = std::min(most, end - begin);
  return {begin, begin + (length < granule ? length : length / granule * granule)};
}

class Multiplier {
 public:
  Multiplier(DType dtype, const Target& target)
      : target_(target),
        dtype_(dtype),
        sum_(sum_type(dtype)),
        unit_(size_of(sum_)),
        lanes_(target.vector_bytes / unit_),
        kernels_(gemm_kernels(target.isa, dtype)),
        primitives_(primitives_for(target.isa, dtype)),
        writer_(primitives_, sum_) {}

  void run(std::span<const Gemm> products, const Context& context) const {
    std::vector<Item> rows;
    double cycles = 0;
    for (const Gemm& product : products) {
      const Index parts = ceil_div(product.extent.rows, kMostTokens);
      for (Index part = 0; part < parts; ++part) {
        // Tokens are cut in whole vectors, for kernels whose lanes run along the tokens.
        const Range vectors = even_part({0, ceil_div(product.extent.rows, lanes_)}, part, parts);
        rows.push_back(item_for(product, {vectors.begin * lanes_,
                                          std::min(product.extent.rows, vectors.end * lanes_)}));
        cycles += rows.back().cycles;
      }
    }
    const Team team(cycles, target_, context);
    const double most_cycles =
        team.size() == 1 ? cycles : cycles / real(kItemsPerThread * team.size());
    std::vector<Item> items;
    for (const Item& whole : rows) cut_columns(whole, most_cycles, items);
    std::ranges::stable_sort(items, std::greater{}, &Item::cycles);

    WorkspaceLayout parts;
    for (const Item& item : items) make_room(item, parts);
    const Workspace workspace(parts, team.size(), 1, {});
    // Threads start on separate runs of items, or they would contend for the output's page tables.
    const WorkQueue queue = WorkQueue::of(std::ssize(items), workspace.queue(0), team.size());
    team.run([&](int worker) {
      queue.drain(worker, [&](Index number) { compute(items[number], workspace, worker); });
    });
  }

 private:
  // A kernel's operand, either packed in scratch memory or read in place.
  struct Operand {
    const std::byte* data;
    Index stride;
    Index strip_stride;
  };

  // An item of all columns. It does not depend on the threads, so neither does the order of a sum.
  [[nodiscard]] Item item_for(const Gemm& product, Range tokens) const {
    const Index cols = product.extent.cols;
    const double stores = real(tokens.size() * size_of(product.out.dtype)) * real(cols);
    Item item{&product, nullptr, tokens, {0, cols}, 0, 0, 1 + stores / kBytesPerCycle};
    if (product.depth == 0) return item;

    const GemmCase given{tokens.size(), lies_along_depth(product), static_cast<int>(lanes_)};
    // As with the sparse kernels, a kernel that must widen the weights in a copy ranks last.
    const auto rank = [&](const GemmKernel* kernel) {
      return std::tuple(!kernel->accepts(given), kernel->weights != dtype_, kernel->cost(given));
    };
    item.kernel = std::ranges::min(kernels_, {}, rank);
    item.cycles += real(product.depth) * real(cols) *
                   (item.kernel->cost(given) + real(size_of(dtype_)) / kBytesPerCycle);

    // Longer rounds load and store the sums less often. For [K, N], two rounds must fit the L2
    // cache with rows as long as a page, since memory delivers shorter rows slowly.
    Index round = std::clamp<Index>(target_.l2_bytes / 8 / kPageBytes, 32, 64) *
                  (tokens.size() > kMostTokensInPlace ? 2 : 1);
    // The first round is not prefetched, so keep it short where few tokens have few sums to store.
    if (tokens.size() <= kFewGemmTokens) round = 32;
    item.band = kMaxSide;
    if (given.along_depth) {
      // The packed tokens take a quarter of the L2 cache, and are read again for each band.
      const Index units = target_.l2_bytes / 4 / (unit_ * round_up(tokens.size(), lanes_));
      round = std::clamp<Index>(units, 64, 2048) * item.kernel->arithmetic.steps;
      item.band = item.kernel->granule > 1 ? kBandOfMatrices : kBandOfTiles;
    }
    item.round =
        round_up(ceil_div(product.depth, ceil_div(product.depth, round)), depth_granule(item));
    return item;
  }

  // Cuts `whole` into items of about `most_cycles` or less, whose sums and rounds fit the L2 cache.
  void cut_columns(const Item& whole, double most_cycles, std::vector<Item>& items) const {
    const Index cols = whole.cols.size();
    Index widest = cols;
    if (whole.kernel != nullptr) {
      // Dot products lose nothing by a cut: their rows stay whole, and there is little to pack.
      if (whole.kernel->strip_vectors == 0) most_cycles /= 4;
      widest = target_.l2_bytes / 3 / (unit_ * sums_extent(whole, 1).area());
      if (!lies_along_depth(*whole.product))
        widest = std::min(widest, target_.l2_bytes / 8 / (whole.round * size_of(dtype_)));
    }
    const Index grains = ceil_div(cols, kColumnGrain);
    // An item that is a little too long is better than two.
    const auto for_balance = static_cast<Index>(std::ceil(whole.cycles / most_cycles - 0.25));
    const Index parts =
        std::min(grains, std::max(for_balance, ceil_div(cols, std::max(widest, kColumnGrain))));
    for (Index part = 0; part < parts; ++part) {
      const Range own = even_part({0, grains}, part, parts);
      Item& item = items.emplace_back(whole);
      item.cols = {own.begin * kColumnGrain, std::min(cols, own.end * kColumnGrain)};
      item.band = std::min(item.band, round_up(item.cols.size(), kColumnGrain));
      item.cycles *= real(item.cols.size()) / real(cols);
    }
  }

  [[nodiscard]] static Index depth_granule(const Item& item) {
    return Index{item.kernel->granule} * item.kernel->arithmetic.steps;
  }
  [[nodiscard]] Index column_granule(const Item& item) const {
    return lies_along_depth(*item.product) ? item.kernel->granule : lanes_;
  }

  // Whether pieces of whole granules can be read without packing.
  [[nodiscard]] bool reads_in_place(const Item& item) const {
    const ConstMatrixRef& weights = item.product->weights;
    if (item.kernel->weights != dtype_) return false;
    if (lies_along_depth(*item.product)) return weights.row_stride == 1;
    return weights.col_stride == 1 && item.kernel->arithmetic.steps == 1 &&
           item.tokens.size() <= kMostTokensInPlace;
  }

  // Tokens × columns, with the padding that the kernel writes.
  [[nodiscard]] Shape sums_extent(const Item& item, Index cols) const {
    if (!lies_along_depth(*item.product))
      return {round_up(item.tokens.size(), item.kernel->granule), cols};
    return {round_up(item.tokens.size(), item.kernel->strip_vectors == 0 ? 1 : lanes_), cols};
  }

  // An odd number of cache lines, so that rows spread over all sets of the L1 cache.
  [[nodiscard]] Index pitch_for(Index units) const {
    return (ceil_div(units * unit_, kCacheLine) | 1) * kCacheLine / unit_;
  }

  [[nodiscard]] static bool has_one_round(const Item& item) {
    const Index depth = item.product->depth;
    return next_piece(0, depth, item.round, depth_granule(item)).end == depth;
  }

  // The sums, as tokens × columns. With a single round, all bands reuse the same memory.
  [[nodiscard]] MatrixRef sums_of(const Item& item, std::byte* memory) const {
    const Shape extent = sums_extent(item, has_one_round(item) ? item.band : item.cols.size());
    if (lies_along_depth(*item.product)) return {memory, sum_, 1, extent.rows};
    return {memory, sum_, pitch_for(extent.cols), 1};
  }

  void make_room(const Item& item, WorkspaceLayout& parts) const {
    if (item.kernel == nullptr) return;
    const auto at_least = [&](PrivatePart part, Index units) {
      parts.per_worker[part] = std::max(parts.per_worker[part], units * unit_);
    };
    // Room for a packed left or right operand, padded to any strip or granule.
    const auto packed = [&](Index count) {
      return (count + kColumnGrain) * pitch_for(item.round / item.kernel->arithmetic.steps + 1);
    };
    at_least(kOperand, packed(item.tokens.size()));
    at_least(kValues, packed(reads_in_place(item) && item.product->depth % depth_granule(item) == 0
                                 ? column_granule(item)
                                 : item.band));
    const Index cols = round_up(has_one_round(item) ? item.band : item.cols.size(), kColumnGrain);
    at_least(kSums, sums_extent(item, pitch_for(cols)).area());
  }

  // `from` has a row for each step of the sum. `type` is the type of the packed units.
  [[nodiscard]] Operand pack(const GemmKernel& kernel, bool on_left, const ConstMatrixRef& from,
                             Shape extent, std::byte* memory, DType type) const {
    const auto pack_units = packer_of(kernel.arithmetic, primitives_);
    const Index units = ceil_div(extent.rows, kernel.arithmetic.steps);
    const Index depth = round_up(units, kernel.granule);
    const auto pad = [&](Index count, Index padded, const MatrixRef& to) {
      // Stale bytes could be NaN, or subnormal, which slows some CPUs a hundredfold.
      if (units < depth) writer_.clear(to.at(units, 0), {depth - units, padded});
      if (count < padded) writer_.clear(to.at(0, count), {units, padded - count});
    };
    if (on_left || kernel.strip_vectors == 0) {
      const Index pitch = pitch_for(depth);
      const MatrixRef to{memory, type, 1, pitch};
      pad(extent.cols, round_up(extent.cols, kernel.granule), to);
      pack_units(from, to, extent.rows, extent.cols);
      return {memory, pitch * size_of(type), pitch * size_of(type)};
    }
    const Index width = std::min(kernel.strip_vectors * lanes_, round_up(extent.cols, lanes_));
    // One spare row keeps the strips out of each other's cache sets.
    const Index strip_stride = width * (depth + 1);
    const auto strip_at = [&](Index col) {
      return MatrixRef{memory, type, width, 1}.shifted(col / width * strip_stride);
    };
    for (Index first = 0; first < extent.cols; first += width) {
      const Index count = std::min(width, extent.cols - first);
      pad(count, round_up(count, lanes_), strip_at(first));
    }
    // Reading a few rows at a time from end to end lets the hardware prefetch them.
    constexpr Index kSlabRows = 16;
    const Index slab = from.col_stride == 1 ? kSlabRows : extent.rows;
    for (Index top = 0; top < extent.rows; top += slab) {
      for (Index first = 0; first < extent.cols; first += width) {
        pack_units(from.at(top, first), strip_at(first).at(top / kernel.arithmetic.steps, 0),
                   std::min(slab, extent.rows - top), std::min(width, extent.cols - first));
      }
    }
    return {memory, width * size_of(type), strip_stride * size_of(type)};
  }

  [[nodiscard]] Operand weights_of(const Item& item, Range round, Range band,
                                   std::byte* memory) const {
    const GemmKernel& kernel = *item.kernel;
    const bool on_left = lies_along_depth(*item.product);
    const ConstMatrixRef piece = item.product->weights.at(round.begin, band.begin);
    if (reads_in_place(item) && round.size() % depth_granule(item) == 0 &&
        band.size() % column_granule(item) == 0) {
      const Index bytes = size_of(dtype_);
      return {piece.data, (on_left ? piece.col_stride : piece.row_stride) * bytes,
              kernel.strip_vectors * lanes_ * bytes};
    }
    return pack(kernel, on_left, piece, {round.size(), band.size()}, memory,
                kernel.arithmetic.steps == 1 ? kernel.weights : sum_);
  }

  // The weights to prefetch while this piece is multiplied.
  [[nodiscard]] PrefetchHint upcoming(const Item& item, Range round, Range band) const {
    const Index depth = item.product->depth;
    const Range next_round{round.end, std::min(depth, round.end + item.round)};
    const auto rows_of = [&](const ConstMatrixRef& matrix, Range rows, Range cols) -> PrefetchHint {
      if (matrix.col_stride != 1 || rows.size() == 0 || cols.size() == 0) return {};
      const Index bytes = size_of(dtype_);
      return {matrix.at(rows.begin, cols.begin).data, matrix.row_stride * bytes,
              cols.size() * bytes, rows.size()};
    };
    if (lies_along_depth(*item.product)) {
      const bool is_last = band.end == item.cols.end;
      const Index first = is_last ? item.cols.begin : band.end;
      return rows_of(item.product->weights.transposed(),
                     {first, std::min(item.cols.end, first + item.band)},
                     is_last ? next_round : round);
    }
    return rows_of(item.product->weights, next_round, band);
  }

  void compute(const Item& item, const Workspace& workspace, int worker) const {
    const Gemm& product = *item.product;
    const auto store = [&](const ConstMatrixRef& sums, Range cols) {
      writer_.deliver(sums, product.out.at(item.tokens.begin, cols.begin),
                      {item.tokens.size(), cols.size()},
                      EpilogueArgs{.bias = product.bias}.at(item.tokens.begin, cols.begin));
    };
    if (item.kernel == nullptr) return store(writer_.zeros(), item.cols);

    const GemmKernel& kernel = *item.kernel;
    const bool weights_left = lies_along_depth(product);
    const MatrixRef all_sums = sums_of(item, workspace.of_worker(worker, kSums));
    for (Range round; round.end < product.depth;) {
      round = next_piece(round.end, product.depth, item.round, depth_granule(item));
      const Operand tokens = pack(
          kernel, !weights_left, product.tokens.at(item.tokens.begin, round.begin).transposed(),
          {round.size(), item.tokens.size()}, workspace.of_worker(worker, kOperand), sum_);
      for (Range band{0, item.cols.begin}; band.end < item.cols.end;) {
        stop_if_interrupted();
        band = next_piece(band.end, item.cols.end, item.band, column_granule(item));
        const Operand weights = weights_of(item, round, band, workspace.of_worker(worker, kValues));
        const MatrixRef sums =
            all_sums.at(0, has_one_round(item) ? 0 : band.begin - item.cols.begin);
        const Operand& lhs = weights_left ? weights : tokens;
        const Operand& rhs = weights_left ? tokens : weights;
        const Shape extent{item.tokens.size(), band.size()};
        const auto [rows, cols] = weights_left ? extent.transposed() : extent;
        kernel.run(
            {.lhs = lhs.data,
             .lhs_stride = lhs.stride,
             .rows = round_up(rows, kernel.granule),
             .depth = round_up(ceil_div(round.size(), kernel.arithmetic.steps), kernel.granule),
             .rhs = rhs.data,
             .rhs_stride = rhs.stride,
             .strip_stride = rhs.strip_stride,
             .cols = cols,
             .sums = sums.data,
             .sums_stride = (weights_left ? sums.col_stride : sums.row_stride) * unit_,
             .accumulate = round.begin > 0,
             .upcoming = upcoming(item, round, band)});
        if (round.end == product.depth) store(sums.as_const(), band);
      }
    }
  }

  const Target& target_;
  DType dtype_;
  DType sum_;
  Index unit_;
  Index lanes_;
  std::vector<const GemmKernel*> kernels_;
  const Primitives& primitives_;
  EpilogueWriter writer_;
};

}  // namespace

void multiply_all(std::span<const Gemm> products, DType dtype, const Target& target,
                  const Context& context) {
  Multiplier(dtype, target).run(products, context);
}

}  // namespace tilemul::cpu
