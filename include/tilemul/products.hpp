#pragma once

#include "tilemul/block_matrix.hpp"
#include "tilemul/quantized.hpp"
#include "tilemul/run.hpp"

namespace tilemul {

/// out = lhs·rhs, without a plan of your own. The first call makes a plan and keeps it in
/// PlanCache::shared(), where calls of a similar size find it. Each call reads the sparse operand's
/// values anew. The product runs on the device of its operands, and `out` sets the output type.
void matmul(const BlockMatrix& lhs, const ConstView& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});
void matmul(const ConstView& lhs, const BlockMatrix& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});

/// The same for an int8 matrix, on the host only. The dense operand may have any float type.
void matmul(const QuantizedMatrix& lhs, const ConstView& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});
void matmul(const ConstView& lhs, const QuantizedMatrix& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});

/// The sampled product (SDDMM): computes lhs·rhs only on the blocks of `pattern`. `out` receives
/// the values, [..., num_blocks, block rows, block cols].
void sampled_matmul(const ConstView& lhs, const ConstView& rhs, const Pattern& pattern,
                    const View& out, Keep keep = Keep::all, const Epilogue& epilogue = {},
                    const Context& context = {});

/// The shape that `out` must have. Shapes that do not fit raise the same error as in the product.
Dims matmul_shape(const BlockMatrix& lhs, const Dims& rhs);
Dims matmul_shape(const Dims& lhs, const BlockMatrix& rhs);
Dims matmul_shape(const QuantizedMatrix& lhs, const Dims& rhs);
Dims matmul_shape(const Dims& lhs, const QuantizedMatrix& rhs);
Dims sampled_matmul_shape(const Dims& lhs, const Dims& rhs, const Pattern& pattern,
                          bool sum_batch = false);

}  // namespace tilemul
