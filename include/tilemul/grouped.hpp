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
/// On the host, it is an ArgumentError if an end is negative, is less than the one before, or lies
/// past the last row. On a CUDA device no error can be raised. There each end is replaced by the
/// greatest so far, and clamped to the rows.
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
  /// The distance from one end to the next, in integers and not bytes.
  Index stride = 1;
  int device = kHost;
};

/// The weights of E experts, each a K×N matrix. They take one of three forms: a dense [E, K, N]
/// with any strides; a sparse matrix whose pattern has E groups; or one pattern with a batch of
/// values, [E, num_blocks, block rows, block cols].
using Experts = std::variant<ConstView, BlockMatrix, QuantizedMatrix>;

/// Multiplies each group of rows by its own expert: out[rows] = x[rows]·w[e] + bias[e], for the
/// rows from ends[e − 1] up to ends[e]. Rows after the last end become zero. `x` is [T, K], `out`
/// is [T, N] and `bias` is [E, N]. `out` and `bias` may have any float type.
///
/// The product runs on the device of its operands, and `ends` may always be on the host. The result
/// has the same bits for any number of threads. The context's workspace is not used.
void grouped_matmul(const ConstView& x, const Experts& w, const GroupEnds& ends, const View& out,
                    const std::optional<ConstView>& bias = {}, const Target& target = Target::cpu(),
                    const Context& context = {});

/// The shape that `out` must have. Shapes that do not fit raise the same error as in the product.
Dims grouped_matmul_shape(const Dims& x, const Experts& w);

/// The gradient of the experts' weights: x[rows]ᵀ·dy[rows] for each group, and zero for an empty
/// group. `out` is [E, K, N]. With a K×N `pattern`, `out` is instead the values of sparse experts
/// on that pattern, in the form that Experts describes.
void grouped_matmul_grad(const ConstView& x, const ConstView& dy, const GroupEnds& ends,
                         const View& out, const std::optional<Pattern>& pattern = {},
                         const Target& target = Target::cpu(), const Context& context = {});

}  // namespace tilemul
