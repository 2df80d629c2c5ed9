#include "tilemul/pattern.hpp"

#include <atomic>
#include <bit>

#include "matrix/derived.hpp"
#include "matrix/grid.hpp"
#include "matrix/masks.hpp"
#include "matrix/pattern_watch.hpp"
#include "matrix/row_parts.hpp"
#include "matrix/support.hpp"

namespace tilemul {

struct Pattern::Data : std::enable_shared_from_this<Data> {
  Shape shape;
  Shape block;
  Shape grid;
  std::optional<Index> groups;
  std::vector<Index> indptr;
  std::vector<std::int32_t> indices;
  std::vector<Word> masks;
  std::vector<Index> mask_starts;
  // Computed on first use, since most results of arithmetic are never looked up in a cache.
  mutable std::atomic<std::uint64_t> hash{0};
  mutable std::atomic<void (*)()> on_release{nullptr};
  // Patterns that were once found equal share this number, so that a product on an unpickled copy
  // of the planned pattern does not compare all indices again on every call.
  mutable std::atomic<std::uint64_t> identity{0};
  mutable Derived derived;
};

Derived& Derived::of(const Pattern& pattern) { return pattern.data_->derived; }

Masks Masks::of(const Pattern& pattern) {
  const Pattern::Data& data = *pattern.data_;
  if (data.masks.empty()) return {};
  return {data.masks.data(), data.mask_starts.data(), data.block.area()};
}

namespace {

void check_indptr(const std::vector<Index>& indptr, Index rows, Index num_blocks) {
  if (std::ssize(indptr) != rows + 1) {
    fail<PatternError>("indptr has ", indptr.size(), " entries; ", rows, " block rows need ",
                       rows + 1);
  }
  if (indptr.front() != 0) fail<PatternError>("indptr starts at ", indptr.front(), ", not at 0");
  const auto fall = std::ranges::is_sorted_until(indptr);
  if (fall != indptr.end()) {
    fail<PatternError>("indptr falls from ", fall[-1], " to ", *fall, " at position ",
                       fall - indptr.begin());
  }
  if (indptr.back() != num_blocks) {
    fail<PatternError>("indptr ends at ", indptr.back(), " but indices has ", num_blocks,
                       " entries");
  }
}

void check_row(std::span<const std::int32_t> columns, Index row, Index grid_cols) {
  Index previous = -1;
  for (const Index column : columns) {
    if (column < 0 || column >= grid_cols) {
      fail<PatternError>("indices has block column ", column, " in block row ", row,
                         ", out of range for ", grid_cols, " block columns");
    }
    if (column == previous) {
      fail<PatternError>("indices repeats block column ", column, " in block row ", row,
                         "; each row must be sorted and free of duplicates");
    }
    if (column < previous) {
      fail<PatternError>("indices is not sorted in block row ", row, ": block column ", column,
                         " follows ", previous);
    }
    previous = column;
  }
}

// A vectorisable form of check_row() on each row: the indices may fail to rise only where a row
// starts.
bool are_rows_sorted(const Index* indptr, const std::int32_t* indices, Range rows,
                     Index grid_cols) {
  Index falls = 0;
  for (Index at = indptr[rows.begin] + 1, end = indptr[rows.end]; at < end; ++at)
    falls += static_cast<Index>(indices[at] <= indices[at - 1]);
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index first = indptr[row];
    if (first == indptr[row + 1]) continue;
    if (indices[first] < 0 || indices[indptr[row + 1] - 1] >= grid_cols) return false;
    if (first > indptr[rows.begin])
      falls -= static_cast<Index>(indices[first] <= indices[first - 1]);
  }
  return falls == 0;
}

template <class Values>
std::uint64_t mix(std::uint64_t hash, const Values& values) {
  for (const auto value : values) {
    hash = std::rotl((hash ^ static_cast<std::uint64_t>(value)) * 0x9e3779b97f4a7c15ULL, 29);
  }
  return hash;
}

std::vector<Index> starts_of(std::span<const Word> masks, Index num_blocks, Index area) {
  std::vector<Index> starts(masks.empty() ? 0 : ceil_div(num_blocks, kWordBits));
  Index next = std::ssize(starts) * kWordBits;
  for (std::size_t word = 0; word < starts.size(); ++word) {
    starts[word] = next;
    next += count_ones(masks[word]) * area;
  }
  return starts;
}

}  // namespace

// Handles share an Owner, and not the data itself, so that they are counted apart from a cache's
// references.
struct Pattern::Owner {
  explicit Owner(std::shared_ptr<const Data> owned) : data(std::move(owned)) {}
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() {
    if (const auto on_release = data->on_release.load()) on_release();
  }

  std::shared_ptr<const Data> data;
};

PatternWatch::PatternWatch(const Pattern& pattern, void (*on_release)()) : handles_(pattern.data_) {
  pattern.data_->on_release = on_release;
}

Pattern PatternWatch::uncounted(const Pattern& pattern) {
  return Pattern(pattern.data_->shared_from_this());
}

Pattern Pattern::from_bsr(std::vector<Index> indptr, std::vector<std::int32_t> indices, Shape block,
                          Shape shape, std::optional<Index> groups) {
  const Shape grid = checked_grid(shape, block, groups);
  const Index rows = grid.rows * groups.value_or(1);
  check_indptr(indptr, rows, std::ssize(indices));
  std::atomic<bool> is_sorted{true};
  RowParts(rows, [&](Index row) { return indptr[row] / 4; }).for_each([&](Range part) {
    if (!are_rows_sorted(indptr.data(), indices.data(), part, grid.cols)) is_sorted = false;
  });
  for (Index row = 0; !is_sorted && row < rows; ++row) {
    check_row({indices.data() + indptr[row], indices.data() + indptr[row + 1]}, row, grid.cols);
  }
  return make(std::move(indptr), std::move(indices), {}, block, shape, groups);
}

Pattern Pattern::make(std::vector<Index> indptr, std::vector<std::int32_t> indices,
                      std::vector<std::uint64_t> masks, Shape block, Shape shape,
                      std::optional<Index> groups) {
  static std::atomic<std::uint64_t> next_identity{0};
  auto data = std::make_shared<Data>();
  data->identity = next_identity++;
  data->shape = shape;
  data->block = block;
  data->grid = checked_grid(shape, block, groups);
  data->groups = groups;
  data->mask_starts = starts_of(masks, std::ssize(indices), block.area());
  data->masks = std::move(masks);
  data->indptr = std::move(indptr);
  data->indices = std::move(indices);
  return Pattern({std::make_shared<const Owner>(data), data.get()});
}

Pattern Pattern::from_mask(std::span<const std::uint8_t> mask, const Dims& mask_shape, Shape block,
                           std::optional<Shape> shape) {
  if (mask_shape.size() != 2 && mask_shape.size() != 3) {
    fail<ShapeError>("mask has shape ", mask_shape, "; expected [R, C] or [G, R, C]");
  }
  if (mask_shape.product() != std::ssize(mask)) {
    fail<ShapeError>("mask has ", mask.size(), " flags, which do not fill shape ", mask_shape);
  }
  const Shape grid{mask_shape[-2], mask_shape[-1]};
  const auto groups = mask_shape.size() == 3 ? std::optional(mask_shape[0]) : std::nullopt;
  checked_grid(grid, {1, 1}, groups);
  check_block(block);
  const Shape sides = shape.value_or(Shape{grid.rows * block.rows, grid.cols * block.cols});
  if (const Shape needed = checked_grid(sides, block); needed != grid) {
    fail<ShapeError>("mask is ", grid, ", but shape ", sides, " in ", block, " blocks needs ",
                     needed);
  }

  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  for (Index row = 0; row < grid.rows * groups.value_or(1); ++row) {
    for (std::int32_t col = 0; col < grid.cols; ++col) {
      if (mask[row * grid.cols + col] != 0) indices.push_back(col);
    }
    indptr.push_back(std::ssize(indices));
  }
  return from_bsr(std::move(indptr), std::move(indices), block, sides, groups);
}

Shape Pattern::shape() const { return data_->shape; }
Shape Pattern::block() const { return data_->block; }
Shape Pattern::grid() const { return data_->grid; }
std::optional<Index> Pattern::groups() const { return data_->groups; }
Index Pattern::num_blocks() const { return std::ssize(data_->indices); }
std::span<const Index> Pattern::indptr() const { return data_->indptr; }
std::span<const std::int32_t> Pattern::indices() const { return data_->indices; }
std::span<const std::uint64_t> Pattern::masks() const { return data_->masks; }

std::uint64_t Pattern::hash() const {
  const Data& data = *data_;
  if (data.hash == 0) {
    const std::array header{data.shape.rows, data.shape.cols, data.block.rows, data.block.cols,
                            data.groups.value_or(0)};
    data.hash = mix(mix(mix(mix(1, header), data.indptr), data.indices), data.masks);
  }
  return data.hash;
}

double Pattern::density() const {
  const Index places = num_masks() * grid().area();
  return places == 0 ? 0 : real(num_blocks()) / real(places);
}

std::vector<std::uint8_t> Pattern::to_mask() const {
  std::vector<std::uint8_t> mask(num_masks() * grid().area());
  for (Index row = 0; row < num_masks() * grid().rows; ++row) {
    for (const Index column : columns_of(*this, row)) mask[row * data_->grid.cols + column] = 1;
  }
  return mask;
}

bool operator==(const Pattern& a, const Pattern& b) {
  const Pattern::Data& x = *a.data_;
  const Pattern::Data& y = *b.data_;
  if (x.identity == y.identity) return true;
  if (x.hash != 0 && y.hash != 0 && x.hash != y.hash) return false;
  const bool equal = x.indices.size() == y.indices.size() && x.shape == y.shape &&
                     x.block == y.block && x.groups == y.groups && x.indptr == y.indptr &&
                     x.indices == y.indices && x.masks == y.masks;
  if (equal) x.identity = y.identity = std::min(x.identity.load(), y.identity.load());
  return equal;
}

}  // namespace tilemul
