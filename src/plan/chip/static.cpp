#include <algorithm>
#include <limits>
#include <utility>

#include "partition/balance.hpp"
#include "plan/chip/methods.hpp"
#include "plan/cost.hpp"
#include "support/messages.hpp"
#include "support/numbers.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

constexpr Index kMostBands = 128;
constexpr Index kMostSplits = 32;
constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// The line at each new position. Lines of at most a tenth of the mean length over `all` lines go
// last, the longest first, so that they do not widen the other lines' bands and runs.
std::vector<Index> permutation_of(const Lines& lines, Index all, bool permute) {
  std::vector<Index> order = identity_order(lines.count());
  if (!permute) return order;
  const std::vector<Index> lengths = lines.lengths();
  const double few = 0.1 * real(sum_of(lengths)) / real(all);
  const auto light = std::stable_partition(order.begin(), order.end(),
                                           [&](Index line) { return real(lengths[line]) > few; });
  std::stable_sort(light, order.end(), [&](Index a, Index b) { return lengths[a] > lengths[b]; });
  return order;
}

// `order` in the pattern's numbering, with the empty lines appended.
std::vector<Index> in_full(const std::vector<Index>& order, const Lines& lines, Index all,
                           bool permute) {
  if (!permute) return identity_order(all);
  std::vector<Index> full;
  full.reserve(all);
  for (const Index line : order) full.push_back(lines.old_numbers[line]);
  auto used = lines.old_numbers.begin();
  for (Index line = 0; line < all; ++line) {
    if (used != lines.old_numbers.end() && *used == line) {
      ++used;
    } else {
      full.push_back(line);
    }
  }
  return full;
}

// Groups share their bands, so a column is numbered within its group.
Lines columns_within_groups(const Slice& slice) {
  std::vector<std::int32_t> columns;
  columns.reserve(slice.num_blocks());
  for (const std::int32_t col : slice.cols.of_block) {
    columns.push_back(
        static_cast<std::int32_t>(slice.cols.old_numbers[col] % slice.space.form.grid.cols));
  }
  return Lines(std::move(columns));
}

class Search {
 public:
  explicit Search(const Slice& slice)
      : slice_(slice),
        space_(slice.space),
        options_(slice.options),
        rates_(space_, slice.target),
        columns_(columns_within_groups(slice)),
        row_order_(permutation_of(slice.rows, space_.counts[kRow], options_.permute)),
        column_order_(permutation_of(columns_, space_.form.grid.cols, options_.permute)),
        last_run_(slice.cols.count(), -1) {
    const Index tiles = slice.target.tiles;
    const Index forced = Index{options_.bands.value_or(1)} * options_.size_split.value_or(1);
    if (forced > tiles) {
      fail<ArgumentError>("bands times size_split is ", forced, ", but the target has ", tiles,
                          " tiles");
    }
    // Tiles on one bus go to one band, unless the target is too small to afford that.
    const Index bus = rates_.bus_tiles();
    tile_grain_ = tiles % bus == 0 && tiles / bus >= std::max(kMostSplits, forced) ? bus : 1;
    seats_ = tiles / tile_grain_;
    if (slice.target.chip && slice.target.chip->tile_bytes) {
      const double memory = real(*slice.target.chip->tile_bytes);
      budget_ = std::min(options_.memory_share * memory,
                         memory - 1.1 * real(space_.total_bytes()) / real(tiles));
    }
    if (slice.frugal) budget_ = 0;
  }

  Cutting run() {
    const std::vector<Index> splits = split_counts();
    Index best_bands = 0;
    Index best_split = 0;
    for (const Index count : band_counts(splits.front())) {
      const Bands bands = make_bands(count);
      for (const Index split : splits) {
        if (count * split > seats_ || !improves(bands, split)) continue;
        best_bands = count;
        best_split = split;
      }
    }
    const Bands bands = make_bands(best_bands);
    Cutting cutting{.pieces = best_split, .order = bands.blocks.items};
    // With one band, only the rows that two tiles share need partials.
    const bool has_whole_rows = best_bands == 1 && !space_.sampled;
    for_each_share(bands, best_split, [&](Index piece, Index /*width*/, Range run, Range tiles) {
      cutting.share_out(run, piece, tiles,
                        has_whole_rows ? slice_.rows.of_block : std::span<const std::int32_t>());
      return true;
    });
    if (!slice_.pieces) cutting.details = details(bands, best_split);
    return cutting;
  }

 private:
  struct Bands {
    // Positions among the permuted columns.
    std::vector<Index> cuts;
    std::vector<Index> sizes;
    // Sorted by band, then permuted row, then column.
    Buckets blocks;
  };

  // Bytes over the budget, and then cycles.
  using Rank = std::pair<double, double>;

  [[nodiscard]] std::vector<Index> split_counts() const {
    if (slice_.pieces) return {*slice_.pieces};
    if (options_.size_split) return {std::min<Index>(*options_.size_split, slice_.most_pieces)};
    std::vector<Index> counts = identity_order(std::min({kMostSplits, slice_.most_pieces, seats_}));
    for (Index& count : counts) ++count;
    return counts;
  }

  [[nodiscard]] std::vector<Index> band_counts(Index least_split) const {
    if (options_.bands) return {std::min<Index>(*options_.bands, columns_.count())};
    const Index most = std::min({kMostBands, columns_.count(), seats_ / least_split});
    std::vector<Index> counts;
    for (Index count = 1; count < most; count += count < 16 ? 1 : count / 5)
      counts.push_back(count);
    counts.push_back(most);
    return counts;
  }

  [[nodiscard]] Bands make_bands(Index count) const {
    std::vector<Index> lengths;
    lengths.reserve(column_order_.size());
    for (const Index column : column_order_) lengths.push_back(std::ssize(columns_.blocks[column]));
    Bands bands{.cuts = cut_into_runs(lengths, count), .sizes = {}, .blocks = {}};
    std::vector<Index> band_of(columns_.count());
    for (Index band = 0; band < count; ++band) {
      for (Index at = bands.cuts[band]; at < bands.cuts[band + 1]; ++at)
        band_of[column_order_[at]] = band;
    }
    std::vector<Index> by_row;
    by_row.reserve(slice_.num_blocks());
    for (const Index row : row_order_) {
      by_row.insert(by_row.end(), slice_.rows.blocks[row].begin(), slice_.rows.blocks[row].end());
    }
    bands.blocks = sort_into_buckets(
        std::ssize(by_row), count, [&](Index i) { return band_of[columns_.of_block[by_row[i]]]; });
    for (Index& item : bands.blocks.items) item = by_row[item];
    for (Index band = 0; band < count; ++band)
      bands.sizes.push_back(std::ssize(bands.blocks[band]));
    return bands;
  }

  // Calls body(piece, its width, a band's blocks, their tiles) until it returns false.
  template <class Body>
  bool for_each_share(const Bands& bands, Index split, const Body& body) const {
    const Index count = std::ssize(bands.sizes);
    const std::vector<Index> widths = slice_.widths(split);
    std::vector<Index> piece_seats = apportion(widths, seats_);
    if (std::ranges::min(piece_seats) < count) {
      piece_seats = apportion(std::vector<Index>(split, 1), seats_);
    }
    Index tile = 0;
    for (Index piece = 0; piece < split; ++piece) {
      const std::vector<Index> band_seats = apportion(bands.sizes, piece_seats[piece]);
      for (Index band = 0; band < count; ++band) {
        const Range tiles{tile, tile + band_seats[band] * tile_grain_};
        const Range run{bands.blocks.starts[band], bands.blocks.starts[band + 1]};
        if (!body(piece, widths[piece], run, tiles)) return false;
        tile = tiles.end;
      }
    }
    return true;
  }

  // Counts what each tile would touch, and stops as soon as the candidate cannot beat the best.
  bool improves(const Bands& bands, Index split) {
    const bool has_partials = space_.sampled ? split > 1 : bands.sizes.size() > 1;
    double most_bytes = 0;
    double most_received = 0;
    double most_multiplying = 0;
    Index most_partials = 0;
    Rank rank;
    // Skips a piece that is no wider, and has no fewer tiles, than one counted for the same band.
    std::vector<std::pair<Index, Index>> counted(bands.sizes.size());
    Index share = 0;
    const bool wins = for_each_share(bands, split, [&](Index, Index width, Range run, Range tiles) {
      auto& [widest, fewest_tiles] = counted[share++ % std::ssize(counted)];
      if (width <= widest && tiles.size() >= fewest_tiles) return true;
      widest = width;
      fewest_tiles = tiles.size();
      const Index parts = std::min(run.size(), tiles.size());
      for (Index part = 0; part < parts; ++part) {
        const Range own = even_part(run, part, parts);
        const auto [rows, cols] =
            lines_touched(std::span(bands.blocks.items).subspan(own.begin, own.size()));
        const Index outputs = space_.sampled ? own.size() : rows;
        const Index partials = space_.partial_bytes(width) * (has_partials     ? outputs
                                                              : space_.sampled ? 0
                                                                               : 2);
        // `split` tiles read each block, and one of them is its home.
        const double received = real(cols * space_.bytes(kCol, width)) +
                                (space_.sampled ? real(rows * space_.bytes(kRow, width))
                                                : real(own.size() * space_.bytes(kBlock, 0)) *
                                                      real(split - 1) / real(split));
        most_bytes = std::max(most_bytes, real(partials) + std::max(received, real(partials)));
        most_received = std::max(most_received, received);
        most_partials = std::max(most_partials, partials);
        most_multiplying =
            std::max(most_multiplying,
                     rates_.multiply(own.size(), width, outputs * space_.partial_bytes(width)));
        const double reducing = most_partials == 0 ? 0
                                                   : rates_.exchange(real(most_partials)) +
                                                         rates_.reduce(most_partials);
        rank = {std::max(0.0, most_bytes - budget_),
                rates_.exchange(most_received) + most_multiplying + reducing};
        if (rank >= best_) return false;
      }
      return true;
    });
    if (wins) best_ = rank;
    return wins;
  }

  std::pair<Index, Index> lines_touched(std::span<const Index> blocks) {
    Index rows = 0;
    Index cols = 0;
    ++runs_;
    note_progress(std::ssize(blocks));
    for (std::int32_t last_row = -1; const Index block : blocks) {
      const std::int32_t row = slice_.rows.of_block[block];
      rows += std::exchange(last_row, row) != row ? 1 : 0;
      cols += std::exchange(last_run_[slice_.cols.of_block[block]], runs_) != runs_ ? 1 : 0;
    }
    return {rows, cols};
  }

  [[nodiscard]] Details details(const Bands& bands, Index split) const {
    const Index side = space_.form.grid.cols;
    std::vector<Index> boundaries = bands.cuts;
    for (std::size_t i = 1; !options_.permute && i + 1 < boundaries.size(); ++i) {
      boundaries[i] = columns_.old_numbers[boundaries[i]];
    }
    boundaries.back() = side;
    Index widest = 0;
    for (std::size_t i = 1; i < bands.cuts.size(); ++i)
      widest = std::max(widest, bands.cuts[i] - bands.cuts[i - 1]);
    const auto key = [&](Part part) {
      return slice_.name_of(part) == "rows" ? "row_permutation" : "column_permutation";
    };
    return {{"bands", std::ssize(bands.sizes)},
            {"bands_of", slice_.name_of(kCol)},
            {"band_boundaries", std::move(boundaries)},
            {"blocks_per_band", bands.sizes},
            {"widest_band", widest},
            {"size_split", split},
            {"grains.size", options_.grain},
            {"grains.tiles", tile_grain_},
            {"grains.rows", space_.problem.pattern.block().rows},
            {"grains.columns", space_.problem.pattern.block().cols},
            {key(kRow), in_full(row_order_, slice_.rows, space_.counts[kRow], options_.permute)},
            {key(kCol), in_full(column_order_, columns_, side, options_.permute)}};
  }

  const Slice& slice_;
  const Space& space_;
  const PlanOptions& options_;
  Rates rates_;
  Lines columns_;
  std::vector<Index> row_order_;
  std::vector<Index> column_order_;
  // Tiles are given out in *seats*, groups of `tile_grain_` tiles.
  Index tile_grain_ = 1;
  Index seats_ = 1;
  double budget_ = kUnlimited;
  Rank best_{kUnlimited, kUnlimited};
  std::vector<Index> last_run_;
  Index runs_ = 0;
};

}  // namespace

Cutting cut_static(const Slice& slice) { return Search(slice).run(); }

}  // namespace tilemul
