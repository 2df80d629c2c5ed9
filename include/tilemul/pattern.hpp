#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tilemul/entries.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

/// Whether a pattern takes whole blocks around some elements, or exactly those elements.
enum class Cover : std::uint8_t { whole, exact };

/// Which elements of a matrix exist, and the blocks that store them: a cheap handle to immutable
/// data, compared by content. A *partial* block has a mask, and the elements outside it are absent.
///
/// Blocks lie in row-major mask order, group after group. Sides need not be multiples of the block.
class Pattern {
 public:
  /// `indptr` has an entry for each block row of each group, and one more. Each row's `indices`
  /// must ascend without repeats.
  static Pattern from_bsr(std::vector<Index> indptr, std::vector<std::int32_t> indices, Shape block,
                          Shape shape, std::optional<Index> groups = {});

  /// `mask` is row-major, of `mask_shape` [R, C] or [G, R, C]; a non-zero byte is a stored block.
  static Pattern from_mask(std::span<const std::uint8_t> mask, const Dims& mask_shape, Shape block,
                           std::optional<Shape> shape = {});

  /// Exactly the elements that are true, of [rows, cols] or [G, rows, cols]; or that are listed.
  static Pattern from_elements(const Flags& flags, Shape block);
  static Pattern from_elements(const Entries& entries, Shape block);

  /// The nearest whole number of blocks to `density` in each group, placed uniformly. One seed
  /// gives one pattern on every platform.
  static Pattern random(Shape shape, Shape block, double density, std::uint64_t seed = 0,
                        std::optional<Index> groups = {});

  /// In elements, for one group.
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] Shape block() const;
  /// The sides of one group's mask.
  [[nodiscard]] Shape grid() const;
  [[nodiscard]] std::optional<Index> groups() const;
  [[nodiscard]] Index num_masks() const { return groups().value_or(1); }
  [[nodiscard]] Index num_blocks() const;
  /// The share of blocks that are stored.
  [[nodiscard]] double density() const;
  [[nodiscard]] std::span<const Index> indptr() const;
  [[nodiscard]] std::span<const std::int32_t> indices() const;
  [[nodiscard]] std::uint64_t hash() const;
  [[nodiscard]] std::vector<std::uint8_t> to_mask() const;

  /// The number of elements, in all groups.
  [[nodiscard]] Index nnz() const;
  /// A flag for each element: row-major [(G,) rows, cols].
  [[nodiscard]] std::vector<std::uint8_t> to_elements() const;
  /// The same blocks, whole.
  [[nodiscard]] Pattern filled() const;
  /// The same blocks, with only the elements in a triangle. Some may have none left.
  [[nodiscard]] Pattern triangle(Keep keep) const;

  /// Nothing if all blocks are whole. Otherwise a bit for each block that says if it is partial,
  /// and from the next word on, one for each element of each partial block. Low bits come first.
  [[nodiscard]] std::span<const std::uint64_t> masks() const;
  /// The same blocks with other masks.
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

/// Union and intersection of the elements of patterns with one shape, block and number of groups.
Pattern operator|(const Pattern& a, const Pattern& b);
Pattern operator&(const Pattern& a, const Pattern& b);

}  // namespace tilemul
