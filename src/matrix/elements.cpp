// A pattern as a set of elements: to and from flags, masks, triangles, unions and intersections.

#include "matrix/pattern_builder.hpp"
#include "matrix/support.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

// The union or intersection of two sorted lists. It does not branch on the columns, whose
// interleaving is unpredictable.
std::span<const std::int32_t> merged(std::span<const std::int32_t> xs,
                                     std::span<const std::int32_t> ys, bool is_union,
                                     std::vector<std::int32_t>& room) {
  if (room.size() < xs.size() + ys.size()) room.resize(xs.size() + ys.size());
  std::size_t x = 0;
  std::size_t y = 0;
  std::int32_t* next = room.data();
  while (x < xs.size() && y < ys.size()) {
    const std::int32_t in_a = xs[x];
    const std::int32_t in_b = ys[y];
    *next = std::min(in_a, in_b);
    next += static_cast<int>(is_union || in_a == in_b);
    x += static_cast<int>(in_a <= in_b);
    y += static_cast<int>(in_b <= in_a);
  }
  while (is_union && x < xs.size()) *next++ = xs[x++];
  while (is_union && y < ys.size()) *next++ = ys[y++];
  return {room.data(), next};
}

void combine_rows(const Pattern& a, const Pattern& b, bool is_union, Range rows,
                  PatternBuilder& builder) {
  const Masks a_masks = Masks::of(a);
  const Masks b_masks = Masks::of(b);
  const auto a_indptr = a.indptr();
  const auto b_indptr = b.indptr();
  const auto a_indices = a.indices();
  const auto b_indices = b.indices();
  const Index width = a.block().cols;
  const Index area = a.block().area();
  const auto add_both = [&](Index column, BlockMask x, BlockMask y) {
    if (x.is_whole() || y.is_whole())
      return builder.add(column, x.is_whole() == is_union ? x : y, PatternBuilder::drop);
    if (area <= kWordBits) {
      const Word bits =
          is_union ? x.run(0, area) | y.run(0, area) : x.run(0, area) & y.run(0, area);
      return builder.add(column, BlockMask{&bits, 0}, PatternBuilder::drop);
    }
    builder.add(column, [&](Index row, Index col, Index count) {
      const Word first = x.run(row * width + col, count);
      const Word second = y.run(row * width + col, count);
      return is_union ? first | second : first & second;
    });
  };
  builder.reserve(a_indptr[rows.end] - a_indptr[rows.begin] + b_indptr[rows.end] -
                  b_indptr[rows.begin]);
  std::vector<std::int32_t> room;
  for (Index row = rows.begin; row < rows.end; ++row, builder.end_row()) {
    const Index x_first = a_indptr[row];
    const Index y_first = b_indptr[row];
    const auto xs = a_indices.subspan(x_first, a_indptr[row + 1] - x_first);
    const auto ys = b_indices.subspan(y_first, b_indptr[row + 1] - y_first);
    if (a_masks.empty() && b_masks.empty()) {
      builder.add_whole(merged(xs, ys, is_union, room));
      continue;
    }
    for (Index x = 0, y = 0; x < std::ssize(xs) || y < std::ssize(ys);) {
      const Index in_a = x < std::ssize(xs) ? xs[x] : kMaxSide;
      const Index in_b = y < std::ssize(ys) ? ys[y] : kMaxSide;
      if (in_a == in_b) {
        add_both(in_a, a_masks[x_first + x], b_masks[y_first + y]);
      } else if (is_union) {
        builder.add(std::min(in_a, in_b), in_a < in_b ? a_masks[x_first + x] : b_masks[y_first + y],
                    PatternBuilder::drop);
      }
      x += in_a <= in_b ? 1 : 0;
      y += in_b <= in_a ? 1 : 0;
    }
  }
}

Pattern combine(const Pattern& a, const Pattern& b, bool is_union) {
  check_same_grid(a, b);
  const RowParts parts(std::ssize(a.indptr()) - 1,
                       [&](Index row) { return 2 * (a.indptr()[row] + b.indptr()[row]); });
  return PatternBuilder::in_parts(a.shape(), a.block(), a.groups(), parts,
                                  [&](PatternBuilder& builder, Range rows, int /*thread*/) {
                                    combine_rows(a, b, is_union, rows, builder);
                                  });
}

}  // namespace

Pattern Pattern::from_elements(const Flags& flags, Shape block) {
  const auto& [data, dims, strides] = flags;
  if (dims.size() != 2 && dims.size() != 3) {
    fail<ShapeError>("the mask has shape ", dims,
                     "; expected [rows, cols] or [groups, rows, cols]");
  }
  check_flags(flags, "the mask");
  const Shape shape{dims[-2], dims[-1]};
  const auto groups = dims.size() == 3 ? std::optional(dims[0]) : std::nullopt;
  PatternBuilder builder(shape, block, groups);
  for (Index group = 0; group < groups.value_or(1) && shape.area() > 0; ++group) {
    for (Index top = 0; top < shape.rows; top += block.rows) {
      for (Index left = 0; left < shape.cols; left += block.cols) {
        const std::uint8_t* corner =
            data + group * strides[0] + top * strides[-2] + left * strides[-1];
        builder.add(left / block.cols, [&](Index row, Index col, Index count) {
          return pack_flags(corner + row * strides[-2] + col * strides[-1], strides[-1], count);
        });
      }
      note_progress(shape.cols);
      builder.end_row();
    }
  }
  return builder.finish();
}

std::vector<std::uint8_t> Pattern::to_elements() const {
  const auto [rows, cols] = shape();
  std::vector<std::uint8_t> flags(Dims{num_masks(), rows, cols}.product());
  const Masks all = Masks::of(*this);
  const Index width = block().cols;
  for_each_block(*this, [&](const BlockPlace& place) {
    const BlockMask mask = all[place.number];
    std::uint8_t* corner = &flags[(place.group * rows + place.row) * cols + place.col];
    for (Index i = 0; i < place.extent.rows; ++i) {
      for (Index j = 0; j < place.extent.cols; ++j)
        corner[i * cols + j] = mask.has(i * width + j) ? 1 : 0;
    }
  });
  return flags;
}

Index Pattern::nnz() const {
  const Masks all = Masks::of(*this);
  if (all.empty() && shape().rows % block().rows == 0 && shape().cols % block().cols == 0)
    return num_blocks() * block().area();
  Index count = 0;
  for_each_block(*this, [&](const BlockPlace& place) {
    count += all[place.number].is_whole() ? place.extent.area() : 0;
  });
  if (all.empty()) return count;
  for (const Word word : masks().subspan(ceil_div(num_blocks(), kWordBits)))
    count += count_ones(word);
  return count;
}

Pattern Pattern::filled() const { return masks().empty() ? *this : with_masks({}); }

Pattern Pattern::with_masks(std::span<const std::uint64_t> words) const {
  const Index flag_words = ceil_div(num_blocks(), kWordBits);
  const Index area = block().area();
  const auto is_partial = [&](Index number) {
    return number / kWordBits < std::ssize(words) && read_bits(words.data(), number, 1) != 0;
  };
  Index partial = 0;
  for (Index number = 0; number < num_blocks(); ++number) partial += is_partial(number) ? 1 : 0;
  const Index needed = flag_words + ceil_div(partial * area, kWordBits);
  if (!words.empty() && std::ssize(words) != needed) {
    fail<PatternError>("the masks have ", words.size() * sizeof(Word), " bytes; ", num_blocks(),
                       " blocks of which ", partial, " are partial need ", needed * sizeof(Word));
  }
  Index next = flag_words * kWordBits;
  return rebuilt(*this, [&](PatternBuilder& builder, Index column, const BlockPlace& place) {
    if (!is_partial(place.number)) return builder.add_whole(column);
    builder.add(column, BlockMask{words.data(), next});
    next += area;
  });
}

Pattern Pattern::triangle(Keep keep) const {
  if (keep == Keep::all) return *this;
  const Masks all = Masks::of(*this);
  const Index width = block().cols;
  const auto kept = [&](Index row) {
    return keep == Keep::lower ? Range{0, row + 1} : Range{row, kMaxSide};
  };
  const Pattern cut =
      rebuilt(*this, [&](PatternBuilder& builder, Index column, const BlockPlace& place) {
        const BlockMask mask = all[place.number];
        const bool is_inside = keep == Keep::lower ? place.col + place.extent.cols <= place.row + 1
                                                   : place.row + place.extent.rows <= place.col + 1;
        if (is_inside) return builder.add(column, mask);
        const auto present = [&](Index row, Index col, Index count) {
          return mask.run(row * width + col, count) &
                 bits_in(kept(place.row + row), place.col + col, count);
        };
        builder.add(column, present, PatternBuilder::keep);
      });
  return cut == *this ? *this : cut;
}

Pattern operator|(const Pattern& a, const Pattern& b) { return combine(a, b, true); }
Pattern operator&(const Pattern& a, const Pattern& b) { return combine(a, b, false); }

}  // namespace tilemul
