#include "cpu/spmm/weight_packer.hpp"

#include <cstring>

#include "cpu/spmm/int8_packing.hpp"

namespace tilemul::cpu {

WeightPacker::WeightPacker(const CanonicalProblem& form, const SpmmKernel& kernel,
                           const Primitives& primitives, Masks masks)
    : form_(form),
      primitives_(primitives),
      kernel_(kernel),
      masks_(masks),
      stored_(form.by_columns ? form.block.transposed() : form.block),
      dtype_(kernel.weights),
      pairs_(kernel.arithmetic.steps == 2),
      turns_(kernel.arithmetic.in_matrix_registers && form.by_columns),
      split_pair_(pairs_ && form.shape.cols % 2 != 0) {}

Index WeightPacker::offset_of(Shape element) const {
  const auto [row, col] = element;
  if (turns_) return row + col * stored_.rows;
  if (pairs_ && form_.by_columns) return (row - row % 2) * stored_.cols + 2 * col + row % 2;
  return row * stored_.cols + col;
}

void WeightPacker::clear_absent(const MaskedBlocks& blocks, std::byte* packed) const {
  if (dtype_ == sum_type(dtype_)) return primitives_.clear_absent(blocks, packed);
  for (Index i = 0; i < blocks.count; ++i) {
    auto* halves = reinterpret_cast<std::uint16_t*>(packed + i * block_bytes());
    const BlockMask mask = masks_[blocks.places[i]];
    for (Index row = 0; !mask.is_whole() && row < stored_.rows; ++row) {
      for_each_absent({mask.words, mask.first + row * stored_.cols}, stored_.cols, [&](Index col) {
        halves[offset_of({row, col})] = 0;
      });
    }
  }
}

bool WeightPacker::is_readable(const ConstMatrixRef& values, Index stride, const Layout& layout,
                               bool in_order) const {
  if (values.dtype != dtype_) return false;
  if (dtype_ == DType::int8)
    return !form_.by_columns && form_.block.cols == kTermsInUnit && layout.has_whole_segments;
  if (pairs_ && (form_.by_columns || split_pair_ || values.col_stride != 1)) return false;
  if (kernel_.packing == Packing::strided) return true;
  if (kernel_.packing == Packing::slices) return stride == 1 && layout.has_whole_segments;
  return is_contiguous(values, stored_) &&
         (kernel_.packing == Packing::contiguous || (in_order && stride == stored_.area()));
}

void WeightPacker::pack(const ConstMatrixRef& values, Index stride, const Layout& layout,
                        const Step& step, bool zero_fill, std::byte* to) const {
  const Index* places = layout.places.data() + step.blocks.begin;
  const Index count = step.blocks.size();
  const Index area = stored_.area();
  if (dtype_ == DType::int8) {
    for (Index i = 0; i < count; ++i) {
      pack_int8_block(form_, step.origin + layout.inputs[step.first_input + i],
                      values.data + places[i] * stride, to + i * block_bytes());
    }
    return;
  }
  const bool interleaves = pairs_ && form_.by_columns;
  if (is_contiguous(values, stored_) && !interleaves) {
    primitives_.gather({values.data, values.dtype, stride, 1}, places, {to, dtype_, area, 1}, count,
                       area);
  } else {
    for (Index i = 0; i < count; ++i) {
      const MatrixRef block{to + i * block_bytes(), dtype_, turns_ ? 1 : stored_.cols,
                            turns_ ? stored_.rows / 2 : 1};
      (interleaves ? kernel_.arithmetic.pack : primitives_.copy)(values.shifted(places[i] * stride),
                                                                 block, stored_.rows, stored_.cols);
    }
  }
  if (!zero_fill && !masks_.empty()) clear_absent({masks_, places, count}, to);
  if (!split_pair_) return;

  const Index padding = form_.shape.cols % form_.block.cols;
  for (Index i = 0; i < count; ++i) {
    if (step.origin + layout.inputs[step.first_input + i] != form_.grid.cols - 1) continue;
    for (Index row = 0; row < form_.block.rows; ++row) {
      const Index element = interleaves && !turns_ ? (padding - 1) * stored_.cols + 2 * row + 1
                                                   : row * form_.block.cols + padding;
      std::memset(to + (i * area + element) * sizeof(BFloat16), 0, sizeof(BFloat16));
    }
  }
}

void WeightPacker::unpack(const std::byte* packed, const MatrixRef& block) const {
  if (turns_)
    return primitives_.copy({packed, dtype_, 1, stored_.rows}, block, stored_.rows, stored_.cols);
  const Index ways = pairs_ && form_.by_columns ? 2 : 1;
  const ConstMatrixRef from{packed, dtype_, ways * stored_.cols, ways};
  const MatrixRef to{block.data, block.dtype, ways * block.row_stride, block.col_stride};
  for (Index row = 0; row < ways; ++row) {
    primitives_.copy(from.shifted(row), to.shifted(row * block.row_stride), stored_.rows / ways,
                     stored_.cols);
  }
}

void WeightPacker::set_strides(SpmmArgs& args, const ConstMatrixRef& block, Index stride) const {
  const Index bytes = size_of(dtype_);
  const ConstMatrixRef turned = form_.by_columns ? block.transposed() : block;
  args.values = block.data;

  args.block_stride = stride * bytes;
  args.row_stride = turned.row_stride * bytes * (pairs_ && form_.by_columns ? 2 : 1);
  args.depth_stride = turned.col_stride * bytes * (pairs_ ? 2 : 1);
}

void WeightPacker::use_packed(SpmmArgs& args, const std::byte* packed) const {
  set_strides(args, {packed, dtype_, stored_.cols, 1}, block_bytes() / size_of(dtype_));
  args.places = nullptr;
  if (!turns_) return;
  args.row_stride = form_.block.cols * size_of(dtype_);
  args.depth_stride = 2 * size_of(dtype_);
}

void WeightPacker::use_live(SpmmArgs& args, const ConstMatrixRef& values, Index stride,
                            const Layout& layout, const Step& step, bool zero_fill,
                            std::byte* scratch) const {
  if (step.blocks.size() == 0 || !zero_fill ||
      !is_readable(values, stride, layout, step.in_order)) {
    pack(values, stride, layout, step, zero_fill, scratch);
    return use_packed(args, scratch);
  }
  const Index* places = layout.places.data() + step.blocks.begin;
  // An axis of length one may have any stride. Kernels rely on the strides, so use the standard
  // ones.
  const ConstMatrixRef block = is_contiguous(values, stored_)
                                   ? ConstMatrixRef{values.data, dtype_, stored_.cols, 1}
                                   : values;
  set_strides(args, step.in_order ? block.shifted(step.first_place * stride) : block, stride);
  args.places = step.in_order ? nullptr : places;
}

}  // namespace tilemul::cpu
