#include "cpu/runtime/epilogue_writer.hpp"

#include "matrix/scalar.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {

struct EpilogueWriter::Delivery {
  ConstMatrixRef sums;
  ConstMatrixRef factors;
  MatrixRef out;
  Shape extent;
  EpilogueArgs epilogue;

  [[nodiscard]] Delivery transposed() const {
    EpilogueArgs turned = epilogue;
    turned.bias = epilogue.bias.transposed();
    return {sums.transposed(), factors.transposed(), out.transposed(), extent.transposed(), turned};
  }

  [[nodiscard]] Delivery part(Shape corner, Shape sides) const {
    const auto [row, col] = sides.area() == 0 ? Shape{0, 0} : corner;
    return {sums.at(row, col), factors.data == nullptr ? factors : factors.at(row, col),
            out.at(row, col), sides, epilogue.at(row, col)};
  }
};

ConstMatrixRef EpilogueWriter::zeros() const {
  alignas(16) static constexpr std::array<std::byte, 16> kZero{};
  return {kZero.data(), sum_, 0, 0};
}

void EpilogueWriter::fill_absent(BlockMask mask, Index first, const MatrixRef& to, Shape extent,
                                 double value) const {
  if (mask.is_whole()) return;
  if (to.row_stride == extent.cols * to.col_stride) extent = {1, extent.area()};
  for (Index row = 0; row < extent.rows; ++row) {
    const BlockMask own{mask.words, mask.first + first + row * extent.cols};
    if (to.dtype == sum_ && to.col_stride == 1) {
      for (Index col = 0; col < extent.cols; col += kWordBits) {
        const Index count = std::min(kWordBits, extent.cols - col);
        primitives_.fill_absent(to.at(row, col).data, own.run(col, count), static_cast<int>(count),
                                value);
      }
      continue;
    }
    visit_any_dtype(to.dtype, [&]<class T>(T) {
      T* elements = reinterpret_cast<T*>(to.at(row, 0).data);
      const T filler = convert<T>(value);
      for_each_absent(own, extent.cols, [&](Index col) { elements[col * to.col_stride] = filler; });
    });
  }
}

void EpilogueWriter::deliver(const ConstMatrixRef& sums, const MatrixRef& out, Shape extent,
                             const EpilogueArgs& epilogue, const ConstMatrixRef& factors,
                             bool streams) const {
  if (epilogue.is_identity() && factors.data == nullptr) {
    if (!streams || is_complex(sum_) || !primitives_.stream(sums, out, extent.rows, extent.cols))
      copy(sums, out, extent);
    return;
  }
  Delivery all{sums, factors, out, extent, epilogue};
  // Vectors run along the output's contiguous axis, so that only the sums are ever transposed.
  if (extent.rows > 1 && (extent.cols == 1 || (out.col_stride != 1 && out.row_stride == 1)))
    all = all.transposed();
  const Shape done = deliver_squares(all, streams);
  deliver_rows(all.part({0, done.cols}, {done.rows, all.extent.cols - done.cols}));
  deliver_rows(all.part({done.rows, 0}, {all.extent.rows - done.rows, all.extent.cols}));
}

Shape EpilogueWriter::deliver_squares(const Delivery& all, bool streams) const {
  const auto& [sums, factors, out, extent, epilogue] = all;
  const auto is_one_row = [&](const ConstMatrixRef& each) {
    return each.data == nullptr ||
           (each.dtype == sum_ && each.row_stride == 0 && each.col_stride == 1);
  };
  if (is_complex(sum_) || sums.dtype != sum_ || sums.row_stride != 1 || out.dtype != sum_ ||
      out.col_stride != 1 || !is_one_row(factors) || !is_one_row(epilogue.bias)) {
    return {0, 0};
  }
  const Index lanes = primitives_.vector_bytes / size_of(sum_);
  const Shape whole{extent.rows / lanes * lanes, extent.cols / lanes * lanes};
  primitives_.apply_epilogue_transposed(
      {.sums = {sums.data, sums.col_stride},
       .factors = {factors.data},
       .old = {epilogue.beta == 0 ? nullptr : out.data, out.row_stride},
       .bias = {epilogue.bias.data},
       .out = out.data,
       .out_stride = out.row_stride,
       .rows = whole.rows,
       .cols = whole.cols,
       .alpha = epilogue.alpha,
       .beta = epilogue.beta,
       .activation = epilogue.activation,
       .streams = streams && epilogue.is_identity() && out.row_stride % lanes == 0 &&
                  reinterpret_cast<std::uintptr_t>(out.data) % kCacheLine == 0});
  return whole;
}

void EpilogueWriter::deliver_rows(const Delivery& all) const {
  const auto deliver_patch = [&](Index row, Index col, Shape patch) {
    const auto [sums, factors, out, extent, epilogue] = all.part({row, col}, patch);
    // Each operand is used where it lies if the kernel can read it there, and is otherwise copied.
    const auto readable = [&](const ConstMatrixRef& part, Patch& memory,
                              bool may_repeat) -> EpilogueOperand {
      const bool repeats = may_repeat && part.col_stride == 0;
      const bool has_rows = part.col_stride == 1 || patch.cols == 1 || repeats;
      if (part.data == nullptr || (part.dtype == sum_ && has_rows))
        return {part.data, part.row_stride, repeats};
      copy(part, {memory.bytes, sum_, patch.cols, 1}, patch);
      return {memory.bytes, patch.cols};
    };
    Patch result;
    Patch old;
    Patch bias;
    const bool is_direct = out.dtype == sum_ && (out.col_stride == 1 || patch.cols == 1);
    const MatrixRef to = is_direct ? out : MatrixRef{result.bytes, sum_, patch.cols, 1};
    primitives_.apply_epilogue(
        {.sums = readable(sums, result, false),
         .factors = {factors.data, factors.row_stride, factors.col_stride == 0},
         .old = readable(epilogue.beta == 0 ? ConstMatrixRef{} : out.as_const(), old, false),
         .bias = readable(epilogue.bias, bias, !is_complex(sum_)),
         .out = to.data,
         .out_stride = to.row_stride,
         .rows = patch.rows,
         .cols = patch.cols,
         .alpha = epilogue.alpha,
         .beta = epilogue.beta,
         .activation = epilogue.activation});
    if (!is_direct) copy(to.as_const(), out, patch);
  };
  const auto lies_in_rows = [&](const ConstMatrixRef& each) {
    return each.data == nullptr || (each.dtype == sum_ && each.col_stride == 1);
  };
  // Patches only bound the size of the copies, so without copies one call does it all.
  const bool copies = !lies_in_rows(all.sums) || !lies_in_rows(all.out.as_const()) ||
                      !lies_in_rows(all.epilogue.bias);
  if (copies || all.extent.area() == 0) return for_each_patch(all.extent, deliver_patch);
  deliver_patch(0, 0, all.extent);
}

}  // namespace tilemul::cpu
