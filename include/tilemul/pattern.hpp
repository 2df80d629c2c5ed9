#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tilemul/view.hpp"

namespace tilemul {

/// Which blocks of a matrix are stored: a cheap handle to immutable data, compared by content.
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

  friend bool operator==(const Pattern& a, const Pattern& b);

 private:
  friend class Derived;
  struct Data;
  struct Owner;
  friend class PatternWatch;
  explicit Pattern(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// Union and intersection of patterns with one shape, block and number of groups.
Pattern operator|(const Pattern& a, const Pattern& b);
Pattern operator&(const Pattern& a, const Pattern& b);

}  // namespace tilemul
