#pragma once

// Checks the operands of a product, and turns them into a ProductCall. No other place does this.

#include "backend/product.hpp"
#include "tilemul/block_matrix.hpp"
#include "tilemul/problem.hpp"
#include "tilemul/quantized.hpp"
#include "tilemul/run.hpp"

namespace tilemul {

/// `values` are those of the sparse operand.
Dims product_shape(const Problem& problem, const ConstView& values, const Dims& dense);
Dims sampled_shape(const Dims& lhs, const Dims& rhs, const Pattern& pattern, bool sum_batch);

StridedBatch<const std::byte> blocks_of(const ConstView& values, const Dims& batch);
StridedBatch<std::byte> blocks_of(const View& values, const Dims& batch);

/// `problem` must have its optional types filled in, as by resolved().
ProductCall product_call(const Problem& problem, const ConstView& values, bool packed,
                         const ConstView& dense, const View& out, const Epilogue& epilogue);
ProductCall sampled_call(const Problem& problem, const ConstView& lhs, const ConstView& rhs,
                         const View& out, const Epilogue& epilogue);

/// Moves batch axes into the free dimension where strides allow: x[8, 1, K] times one matrix is a
/// single product of size 8.
ProductCall with_batch_folded(ProductCall call);

/// Refuses a sparse operand of another pattern, type or orientation than the planned one.
template <class Sparse>
void check_sparse(const Problem& problem, const Sparse& sparse);

/// The values of either kind of sparse operand.
inline const ConstView& values_of(const BlockMatrix& matrix) { return matrix.values(); }
ConstView values_of(const QuantizedMatrix& matrix);

void check_int8_device(int device);

}  // namespace tilemul
