#pragma once

// Works out which slabs (cpu/slab_limits.hpp) a product has, and fills its blocks into them.
// Consecutive blocks of a stored row share one record, since the pattern has their columns.

#include "cpu/model/tiling.hpp"
#include "cpu/slab_limits.hpp"
#include "cpu/spmm/supernodes.hpp"
#include "tilemul/array.hpp"

namespace tilemul::cpu {

class SlabLayout {
 public:
  SlabLayout() = default;
  /// It borrows the pattern's indices.
  SlabLayout(const Problem& problem, const Tiling& tiling);

  /// Bands are numbered as they are added.
  void add_band(std::span<const BlockRow> rows, const SortedRun& run);

  [[nodiscard]] Index largest_band_bytes() const { return largest_band_bytes_; }
  [[nodiscard]] std::size_t memory_bytes() const;

  struct Operands {
    /// All stored values, or the result of `pack`.
    const std::byte* values;
    bool is_packed;
    const std::byte* panel;
    Index group_bytes;
    Index tokens;
    std::byte* sums;
    /// Room for the largest band. Not needed if the values are packed and not compressed.
    std::byte* scratch;
  };
  /// One *turn*: sums a band for up to kSlabTokens of the panel's tokens, starting at `token`.
  /// Turns must come in order. The first brings the band into the L2 cache, and each may prefetch a
  /// share of the next band.
  void multiply(Index band, const Operands& operands, Index token,
                const PrefetchHint& output) const;

  /// Returns what a bound product keeps: the offset of each band, and then the bands, which may be
  /// compressed.
  [[nodiscard]] Array pack(const std::byte* stored) const;
  void unpack(const std::byte* packed, std::byte* stored) const;

 private:
  /// Blocks of one row of a band that are consecutive in the pattern. If the product sums over the
  /// stored rows, a source is a single block, and `input` is its block column.
  struct Source {
    Index place;
    std::int32_t input;
    std::uint16_t count;
    std::uint16_t row;
  };
  struct Band {
    Range segments;
    Range sources;
    Index bytes;
    Index first_offset;
  };

  /// A block column's first term, with each span padded to whole slabs.
  [[nodiscard]] Index position_of(Index input) const {
    return input * block_.cols + (padding_ == 0 ? 0 : input / span_cols_ * padding_);
  }
  void add_segments(Band& band, std::span<const std::uint32_t> present, Index strips);
  /// The kernel's arguments for a band whose slabs are at `values`, without the operand and the
  /// sums.
  [[nodiscard]] SpmmArgs args_of(Index band, const std::byte* values) const;
  void fill(Index band, const std::byte* stored, std::byte* to) const;
  /// Returns an empty span for the band after the last.
  [[nodiscard]] std::span<const std::byte> packed_band(const std::byte* packed, Index band) const;
  [[nodiscard]] CompressedBand compressed_band(const std::byte* packed, Index band,
                                               std::byte* to) const;
  template <class Move>
  void for_each_piece(const Band& band, const Move& move) const;
  template <Index kRows, Index kTerms, bool kIsWhole, class Move>
  void for_each_piece(const Band& band, const Move& move) const;

  std::span<const std::int32_t> indices_;
  const SpmmKernel* kernel_ = nullptr;
  bool compresses_ = false;
  Shape block_{};
  bool by_columns_ = false;
  Index span_cols_ = 1;
  Index slabs_in_span_ = 1;
  Index padding_ = 0;
  Index slabs_in_strip_ = 0;
  Index largest_band_bytes_ = 0;

  std::vector<Band> bands_;
  std::vector<SlabSegment> segments_;
  std::vector<Source> sources_;
  /// The offset of each slab within its packed band. Slabs that are left out have an entry too.
  std::vector<std::int32_t> offsets_;
};

}  // namespace tilemul::cpu
