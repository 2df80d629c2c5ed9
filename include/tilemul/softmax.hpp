#pragma once

#include "tilemul/block_matrix.hpp"
#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// Computes the softmax of each row of `scores`, over the elements that exist and lie in the
/// triangle `keep`. All other elements become zero, and so does a row that holds only −∞. `out`
/// receives the result's values, and may be the scores' own values.
///
/// If `scores` is transposed, rows and triangles are those of the transpose. If the values are on a
/// CUDA device, the call runs there, whatever the target.
void softmax(const BlockMatrix& scores, const View& out, Keep keep = Keep::all,
             const Target& target = Target::cpu(), const Context& context = {});

/// The gradient of softmax(): y·(dy − Σ y·dy) in each row, where y is the softmax. It is zero
/// wherever y is zero, whatever dy holds. `out` may be the values of y or of dy.
void softmax_grad(const BlockMatrix& y, const BlockMatrix& dy, const View& out,
                  const Target& target = Target::cpu(), const Context& context = {});

}  // namespace tilemul
