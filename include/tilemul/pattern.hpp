#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tilemul/entries.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

/// How some elements become a pattern. With `whole`, every element of the blocks that hold them
/// exists. With `exact`, only the given elements do.
enum class Cover : std::uint8_t { whole, exact };

/// Which elements of a matrix exist, and the blocks that store them. It is a cheap handle to
/// immutable data, and is compared by content.
///
/// A *partial* block has a mask, and the elements outside the mask are *absent*. A pattern with G
/// *groups* describes G matrices of one shape, each with its own blocks.
///
/// Blocks are numbered in row-major order, group after group. The matrix's sides need not be
/// multiples of the block's.
class Pattern {
 public:
  /// Makes a pattern from the arrays of the block sparse row format, BSR. `indptr` has an entry for
  /// each block row of each group, and one more. Each row's `indices` must ascend without repeats.
  static Pattern from_bsr(std::vector<Index> indptr, std::vector<std::int32_t> indices, Shape block,
                          Shape shape, std::optional<Index> groups = {});

  /// Makes a pattern from a byte for each block, which is non-zero if the block is stored. `mask`
  /// is row-major, and `mask_shape` is [R, C] or [G, R, C]. By default the shape is R×C whole
  /// blocks.
  static Pattern from_mask(std::span<const std::uint8_t> mask, const Dims& mask_shape, Shape block,
                           std::optional<Shape> shape = {});

  /// The pattern of exactly the elements whose flag is true. `flags` is [rows, cols] or
  /// [G, rows, cols].
  static Pattern from_elements(const Flags& flags, Shape block);
  /// The pattern of exactly the listed elements.
  static Pattern from_elements(const Entries& entries, Shape block);

  /// Places blocks uniformly at random. Each group gets the whole number of blocks that comes
  /// nearest to `density`. A seed gives the same pattern on every platform.
  static Pattern random(Shape shape, Shape block, double density, std::uint64_t seed = 0,
                        std::optional<Index> groups = {});

  /// The shape of one group's matrix, in elements.
  [[nodiscard]] Shape shape() const;
  /// The shape of one block, in elements.
  [[nodiscard]] Shape block() const;
  /// The number of block rows and block columns in one group.
  [[nodiscard]] Shape grid() const;
  /// The number of groups, if the pattern has any.
  [[nodiscard]] std::optional<Index> groups() const;
  /// The number of groups, or 1 for a pattern without any.
  [[nodiscard]] Index num_masks() const { return groups().value_or(1); }
  /// The number of stored blocks, in all groups.
  [[nodiscard]] Index num_blocks() const;
  /// The share of blocks that are stored.
  [[nodiscard]] double density() const;
  /// Where each block row starts in indices(), and where the last one ends.
  [[nodiscard]] std::span<const Index> indptr() const;
  /// The block column of each stored block.
  [[nodiscard]] std::span<const std::int32_t> indices() const;
  /// A hash of the content: equal patterns have equal hashes.
  [[nodiscard]] std::uint64_t hash() const;
  /// A flag for each place in the grid, 1 where a block is stored, as from_mask() takes them.
  [[nodiscard]] std::vector<std::uint8_t> to_mask() const;

  /// The number of elements that exist, in all groups.
  [[nodiscard]] Index nnz() const;
  /// A flag for each element, 1 where it exists, as row-major [(G,) rows, cols].
  [[nodiscard]] std::vector<std::uint8_t> to_elements() const;
  /// The same blocks without their masks, so that none is partial.
  [[nodiscard]] Pattern filled() const;
  /// The same blocks, masked to the elements in one triangle. A block stays stored even if none of
  /// its elements is left.
  [[nodiscard]] Pattern triangle(Keep keep) const;

  /// The masks of the partial blocks, or an empty span if there are none. The words begin with a
  /// bit for each block, which is set if the block is partial. From the next whole word on, they
  /// hold a bit for each element of each partial block. Low bits come first.
  [[nodiscard]] std::span<const std::uint64_t> masks() const;
  /// The same blocks with other masks, given in the format of masks().
  [[nodiscard]] Pattern with_masks(std::span<const std::uint64_t> words) const;

  friend bool operator==(const Pattern& a, const Pattern& b);

 private:
  friend class Derived;
  struct Data;
  struct Owner;
  friend class PatternWatch;
  friend class PatternBuilder;
  friend struct Masks;
  static Pattern make(std::vector<Index> indptr, std::vector<std::int32_t> indices,
                      std::vector<std::uint64_t> masks, Shape block, Shape shape,
                      std::optional<Index> groups);
  explicit Pattern(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// The union and the intersection of two patterns' elements. The patterns must have the same shape,
/// block and number of groups.
Pattern operator|(const Pattern& a, const Pattern& b);
Pattern operator&(const Pattern& a, const Pattern& b);

}  // namespace tilemul
