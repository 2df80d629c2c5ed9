#pragma once

// The back end's operations, and helpers that turn their operands into the kernels' arguments.

#include <algorithm>
#include <cstdint>

#include "backend/executor.hpp"
#include "cuda/kernels/args.hpp"
#include "cuda/runtime/runtime.hpp"

namespace tilemul::cuda {

inline Batch batch_of(const Dims& shape) {
  // Nothing is read from an empty batch, and its extents must not become divisors.
  Batch batch{.rank = shape.product() == 0 ? 0 : shape.size()};
  std::ranges::copy(shape, batch.extents.begin());
  return batch;
}

template <class Byte>
Matrices<Byte> matrices_of(const StridedBatch<Byte>& batch, bool transposed = false) {
  Matrices<Byte> matrices{transposed ? batch.first.transposed() : batch.first, batch.stride};
  std::ranges::copy(batch.batch_strides, matrices.batch_strides.begin());
  return matrices;
}

/// Whether a matrix's rows can be copied 16 bytes at a time, also after any shift by `strides`.
template <class Strides>
bool has_aligned_rows(const ConstMatrixRef& matrix, const Strides& strides) {
  const auto is_whole = [&](Index stride) { return stride % (16 / size_of(matrix.dtype)) == 0; };
  return matrix.col_stride == 1 && reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0 &&
         is_whole(matrix.row_stride) && std::ranges::all_of(strides, is_whole);
}

/// `rows` is how many rows a tile may reach from the matrix's corner.
Factor factor_of(const Matrices<const std::byte>& matrices, Index rows);
/// The tensor or FMA kernel for `args.tiling`, which must not be thin.
Kernel<ProductArgs> tiled_kernel(DType dtype, const ProductArgs& args);

void run_grouped(const GroupedCall& call, const Target& target, const Context& context);
void run_grouped_grad(const GroupedGradCall& call, const Target& target, const Context& context);
void run_softmax(const SoftmaxCall& call, const Target& target, const Context& context);
/// Queues a row operation on `matrices` matrices of a batch. Fills in the pattern's part of `args`.
void queue_rows(const Pattern& pattern, bool transposed, RowsArgs args, Index matrices,
                const Stream& stream);
/// Copies values, converts their type, and zeroes the padding and the absent elements.
void copy_values(const Pattern& pattern, const ConstView& from, const View& to,
                 const Context& context);
void attend(const AttentionCall& call, const Results<std::byte>& results, const Target& target,
            const Context& context);
void attend_backward(const AttentionCall& call, const BackwardCall& backward, const Target& target,
                     const Context& context);
/// Queues a kernel that finds each query's softmax maximum and total in each of the first `columns`
/// blocks of `width` keys. `columns` must be at least 2.
void weigh_key_blocks(const AttentionCall& call, Index width, Index columns,
                      const Heads<std::byte>& parts, Index part_stride, const Stream& stream);
void run_selection(const SelectionCall& call, const Target& target, const Context& context);

}  // namespace tilemul::cuda
