#include "tilemul/quantized.hpp"

#include <cmath>
#include <limits>

#include "matrix/grid.hpp"
#include "matrix/masks.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

// Calls body(block, row and column in it, number of its scale) for each element that exists.
template <class Body>
void for_each_element(const Pattern& pattern, const Body& body) {
  const Masks masks = Masks::of(pattern);
  const Shape block = pattern.block();
  const Index rows = pattern.shape().rows;
  for_each_block(pattern, [&](const BlockPlace& place) {
    note_progress(block.area());
    const BlockMask mask = masks[place.number];
    for (Index i = 0; i < place.extent.rows; ++i) {
      for (Index j = 0; j < place.extent.cols; ++j) {
        if (mask.has(i * block.cols + j)) body(place, i, j, place.group * rows + place.row + i);
      }
    }
  });
}

Index position_of(Shape block, const BlockPlace& place, Index row, Index col) {
  return (place.number * block.rows + row) * block.cols + col;
}

Index count_scales(const Pattern& pattern) {
  return Dims{pattern.num_masks(), pattern.shape().rows}.product();
}

void append_bits(std::vector<Word>& words, Index& count, Word bits, Index length) {
  words.resize(ceil_div(count + length, kWordBits));
  words[count / kWordBits] |= bits << count % kWordBits;
  if (count % kWordBits + length > kWordBits)
    words.back() = bits >> (kWordBits - count % kWordBits);
  count += length;
}

// The masks of all parts, one after another, in the format of Pattern::masks().
std::vector<Word> joined_masks(std::span<const QuantizedMatrix> parts) {
  std::vector<Word> flags;
  std::vector<Word> bits;
  Index num_flags = 0;
  Index num_bits = 0;
  for (const QuantizedMatrix& part : parts) {
    const Masks masks = Masks::of(part.pattern());
    const Index area = part.pattern().block().area();
    for (Index block = 0; block < part.pattern().num_blocks(); ++block) {
      const BlockMask mask = masks[block];
      append_bits(flags, num_flags, mask.is_whole() ? 0 : 1, 1);
      for (Index first = 0; !mask.is_whole() && first < area; first += kWordBits) {
        const Index length = std::min(kWordBits, area - first);
        append_bits(bits, num_bits, mask.run(first, length), length);
      }
    }
  }
  if (bits.empty()) return {};
  flags.insert(flags.end(), bits.begin(), bits.end());
  return flags;
}

}  // namespace

struct QuantizedMatrix::Data {
  Pattern pattern;
  std::vector<std::int8_t> values;
  std::vector<float> scales;
};

QuantizedMatrix::QuantizedMatrix(Pattern pattern, std::vector<std::int8_t> values,
                                 std::vector<float> scales) {
  const Shape block = pattern.block();
  if (std::ssize(values) != values_shape({}, pattern).product()) {
    fail<ShapeError>("there are ", values.size(), " values; the pattern needs ",
                     values_shape({}, pattern));
  }
  if (std::ssize(scales) != count_scales(pattern)) {
    fail<ShapeError>("there are ", scales.size(), " scales; the pattern has ",
                     count_scales(pattern), " rows");
  }
  for (std::size_t row = 0; row < scales.size(); ++row) {
    if (!std::isfinite(scales[row]))
      fail<ArgumentError>("the scale of row ", row, " is ", scales[row], "; it must be finite");
  }
  // The kernels multiply whole blocks, so absent elements and padding must be zero.
  const Masks masks = Masks::of(pattern);
  for_each_block(pattern, [&](const BlockPlace& place) {
    std::int8_t* first = &values[position_of(block, place, 0, 0)];
    for_each_absent(masks[place.number], block.area(), [&](Index at) { first[at] = 0; });
    for (Index i = 0; place.extent != block && i < block.rows; ++i) {
      const Index kept = i < place.extent.rows ? place.extent.cols : 0;
      std::fill_n(first + i * block.cols + kept, block.cols - kept, 0);
    }
  });
  data_ = std::make_shared<Data>(Data{std::move(pattern), std::move(values), std::move(scales)});
}

QuantizedMatrix QuantizedMatrix::from(const BlockMatrix& matrix) {
  constexpr double kLargestValue = 127;
  const ConstView& source = matrix.values();
  const Pattern& pattern = matrix.pattern();
  check_on_host(source, "the matrix");
  check_real(source.dtype, "a matrix to quantise");
  if (source.rank() != 3) {
    fail<ShapeError>("the values have shape ", source.shape,
                     "; only a single matrix can be quantised, not a batch");
  }
  std::vector<float> scales(count_scales(pattern));
  std::vector<std::int8_t> values(source.shape.product());
  const Shape block = pattern.block();
  visit_dtype(source.dtype, [&]<class T>(T) {
    const auto element = [&](const BlockPlace& place, Index i, Index j) -> double {
      return widen(
          static_cast<const T*>(source.data)[place.number * source.strides[0] +
                                             i * source.strides[1] + j * source.strides[2]]);
    };
    for_each_element(pattern, [&](const BlockPlace& place, Index i, Index j, Index row) {
      const double value = element(place, i, j);
      if (!(std::abs(value) <= std::numeric_limits<float>::max())) {
        fail<ArgumentError>("the matrix holds ", value, " in row ", place.row + i, ", column ",
                            place.col + j, "; int8 takes only what is finite in float32");
      }
      scales[row] = std::max(scales[row], static_cast<float>(std::abs(value) / kLargestValue));
    });
    for_each_element(pattern, [&](const BlockPlace& place, Index i, Index j, Index row) {
      // A subnormal scale is imprecise, so the quotient may pass 127 and needs clamping.
      const double steps = scales[row] == 0 ? 0 : element(place, i, j) / scales[row];
      values[position_of(block, place, i, j)] =
          static_cast<std::int8_t>(std::rint(std::clamp(steps, -kLargestValue, kLargestValue)));
    });
  });
  const QuantizedMatrix stored(pattern, std::move(values), std::move(scales));
  return matrix.is_transposed() ? stored.transposed() : stored;
}

QuantizedMatrix QuantizedMatrix::concatenate(std::span<const QuantizedMatrix> parts) {
  if (parts.empty()) fail<ArgumentError>("there are no matrices to concatenate");
  const Shape block = parts[0].pattern().block();
  Shape shape{0, parts[0].pattern().shape().cols};
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  std::vector<std::int8_t> values;
  std::vector<float> scales;
  for (const QuantizedMatrix& part : parts) {
    const Pattern& pattern = part.pattern();
    if (part.is_transposed() || pattern.groups() || pattern.block() != block ||
        pattern.shape().cols != shape.cols || shape.rows % block.rows != 0) {
      fail<ShapeError>("cannot put ", part.is_transposed() ? "the transpose of " : "",
                       describe(pattern), " below ", shape, " in ", block,
                       " blocks; matrices need one block and width, whole block rows above them, "
                       "no groups and no transpose");
    }
    for (const Index end : pattern.indptr().subspan(1)) indptr.push_back(std::ssize(indices) + end);
    indices.insert(indices.end(), pattern.indices().begin(), pattern.indices().end());
    values.insert(values.end(), part.values().begin(), part.values().end());
    scales.insert(scales.end(), part.scales().begin(), part.scales().end());
    shape.rows += pattern.shape().rows;
  }
  return {Pattern::from_bsr(std::move(indptr), std::move(indices), block, shape)
              .with_masks(joined_masks(parts)),
          std::move(values), std::move(scales)};
}

const Pattern& QuantizedMatrix::pattern() const { return data_->pattern; }
std::span<const std::int8_t> QuantizedMatrix::values() const { return data_->values; }
std::span<const float> QuantizedMatrix::scales() const { return data_->scales; }

Shape QuantizedMatrix::shape() const {
  return transposed_ ? pattern().shape().transposed() : pattern().shape();
}

QuantizedMatrix QuantizedMatrix::transposed() const {
  QuantizedMatrix view = *this;
  view.transposed_ = !transposed_;
  return view;
}

BlockMatrix QuantizedMatrix::dequantize(DType dtype) const {
  const Array floats = Array::zeros(dtype, values_shape({}, pattern()));
  const Shape block = pattern().block();
  visit_any_dtype(dtype, [&]<class T>(T) {
    T* elements = floats.data<T>();
    for_each_element(pattern(), [&](const BlockPlace& place, Index i, Index j, Index row) {
      const Index at = position_of(block, place, i, j);
      elements[at] = convert<T>(double{data_->scales[row]} * data_->values[at]);
    });
  });
  const BlockMatrix stored = BlockMatrix(pattern(), floats).assume_zero_fill();
  return transposed_ ? stored.transposed() : stored;
}

}  // namespace tilemul
