#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "tilemul/block_matrix.hpp"
#include "tilemul/quantized.hpp"
#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// Borrowed integers that say where each group of rows ends. The first group starts at row 0.
///
/// On the host, ends that are negative, fall or pass the last row are an ArgumentError. On a CUDA
/// device nothing can be raised: each counts as the greatest so far, held within the rows.
struct GroupEnds {
  // NOLINTBEGIN(google-explicit-constructor)
  GroupEnds(std::span<const std::int32_t> ends)
      : data(ends.data()), count(std::ssize(ends)), is_64_bit(false) {}
  GroupEnds(std::span<const std::int64_t> ends)
      : data(ends.data()), count(std::ssize(ends)), is_64_bit(true) {}
  // NOLINTEND(google-explicit-constructor)

  /// The same integers, declared to lie in the memory of a CUDA device. Nothing is copied.
  [[nodiscard]] GroupEnds on_cuda(int cuda_device = 0) const {
    GroupEnds ends = *this;
    ends.device = cuda_device;
    return ends;
  }

  const void* data;
  Index count;
  bool is_64_bit;
  /// In integers.
  Index stride = 1;
  int device = kHost;
};

/// E matrices of K×N: a dense [E, K, N] with any strides; a sparse matrix whose pattern has E
/// groups; or one pattern with a batch of values, [E, num_blocks, block rows, block cols].
using Experts = std::variant<ConstView, BlockMatrix, QuantizedMatrix>;

/// out[rows] = x[rows]·w[e] + bias[e], for the rows from ends[e − 1] up to ends[e]. `x` is [T, K],
/// `out` [T, N] and `bias` [E, N]; the last two may have any float type. Rows after the last end
/// become zero.
///
/// It runs where its operands are, and `ends` may be on the host in either case. The bits do not
/// depend on the number of threads. The context's workspace is not used.
void grouped_matmul(const ConstView& x, const Experts& w, const GroupEnds& ends, const View& out,
                    const std::optional<ConstView>& bias = {}, const Target& target = Target::cpu(),
                    const Context& context = {});

/// The shape that `out` must have, or the error that the product would raise about the shapes.
Dims grouped_matmul_shape(const Dims& x, const Experts& w);

/// The gradient of the experts, x[rows]ᵀ·dy[rows] for each group, which is zero for an empty one.
/// `out` is [E, K, N]; or with a K×N pattern, the values of such experts as above.
void grouped_matmul_grad(const ConstView& x, const ConstView& dy, const GroupEnds& ends,
                         const View& out, const std::optional<Pattern>& pattern = {},
                         const Target& target = Target::cpu(), const Context& context = {});

}  // namespace tilemul
