#pragma once

#include "tilemul/block_matrix.hpp"
#include "tilemul/quantized.hpp"
#include "tilemul/run.hpp"

namespace tilemul {

/// One-call products. They plan on first use, keep the plan in PlanCache::shared() for sizes of the
/// same class, and read the sparse operand's values anew each time. `out` sets the output type.
/// They run where their operands are.
void matmul(const BlockMatrix& lhs, const ConstView& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});
void matmul(const ConstView& lhs, const BlockMatrix& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});

/// The same in int8, on the host. The dense operand has any float type.
void matmul(const QuantizedMatrix& lhs, const ConstView& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});
void matmul(const ConstView& lhs, const QuantizedMatrix& rhs, const View& out,
            const Epilogue& epilogue = {}, const Context& context = {});

/// lhs·rhs on the blocks of `pattern`, into the values `out`.
void sampled_matmul(const ConstView& lhs, const ConstView& rhs, const Pattern& pattern,
                    const View& out, Keep keep = Keep::all, const Epilogue& epilogue = {},
                    const Context& context = {});

/// The shape that `out` must have, or the error that the product would raise about the shapes.
Dims matmul_shape(const BlockMatrix& lhs, const Dims& rhs);
Dims matmul_shape(const Dims& lhs, const BlockMatrix& rhs);
Dims matmul_shape(const QuantizedMatrix& lhs, const Dims& rhs);
Dims matmul_shape(const Dims& lhs, const QuantizedMatrix& rhs);
Dims sampled_matmul_shape(const Dims& lhs, const Dims& rhs, const Pattern& pattern,
                          bool sum_batch = false);

}  // namespace tilemul
