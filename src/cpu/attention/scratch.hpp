#pragma once

// Matrices in scratch memory, and the arithmetic on them.

#include <algorithm>

#include "cpu/attention/tiles.hpp"
#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/runtime/team.hpp"
#include "cpu/runtime/workspace.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {

template <class T>
std::byte* bytes_at(T* data) {
  return reinterpret_cast<std::byte*>(data);
}

template <class T>
struct Strided {
  T* data;
  Index row_stride;
  Index col_stride;

  T& operator()(Index row, Index col) const { return data[row * row_stride + col * col_stride]; }
  [[nodiscard]] Strided at(Index row, Index col) const {
    return {&(*this)(row, col), row_stride, col_stride};
  }
  [[nodiscard]] Strided transposed() const { return {data, col_stride, row_stride}; }
  [[nodiscard]] MatrixRef target() const {
    return {bytes_at(data), kDTypeOf<T>, row_stride, col_stride};
  }
  [[nodiscard]] ConstMatrixRef source() const { return target().as_const(); }
};

/// Hands out one worker's memory. Without any, it only counts.
template <class T>
class Arena {
 public:
  static constexpr Index kLine = kCacheLine / sizeof(T);

  explicit Arena(std::byte* memory = nullptr) : memory_(reinterpret_cast<T*>(memory)) {}

  /// An odd number of cache lines, so that the rows of a strip spread over all sets of the cache.
  static constexpr Index pitch(Index cols) { return (ceil_div(cols, kLine) | 1) * kLine; }

  T* take(Index count) {
    T* first = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count, kLine);
    return first;
  }
  Strided<T> take(Index rows, Index cols) { return {take(rows * pitch(cols)), pitch(cols), 1}; }

  [[nodiscard]] Index bytes() const { return used_ * Index{sizeof(T)}; }

 private:
  T* memory_;
  Index used_ = 0;
};

/// The kernels of one instruction set, for matrices of T whose rows are padded to whole vectors.
template <class T>
class Algebra {
 public:
  explicit Algebra(const Target& target)
      : primitives_(primitives_for(target.isa, kDTypeOf<T>)),
        dots_(dots_kernel(target)),
        writer_(primitives_, kDTypeOf<T>),
        lanes_(primitives_.vector_bytes / Index{sizeof(T)}) {}

  [[nodiscard]] const Primitives& primitives() const { return primitives_; }
  [[nodiscard]] const EpilogueWriter& writer() const { return writer_; }
  void take_dots(const SddmmArgs& args) const { dots_.run(args); }
  [[nodiscard]] Index lanes() const { return lanes_; }
  [[nodiscard]] int vectors(Index cols) const { return static_cast<int>(ceil_div(cols, lanes_)); }

  /// `matrix` is contiguous along its rows or along its columns.
  [[nodiscard]] Panel panel(const Strided<T>& matrix, Shape extent) const {
    if (matrix.col_stride != 1) return panel(matrix.transposed(), extent.transposed());
    return {bytes_at(matrix.data), matrix.row_stride * Index{sizeof(T)}, extent.rows,
            vectors(extent.cols)};
  }

  void clear(const Strided<T>& matrix, Shape extent) const {
    if (matrix.col_stride != 1) return clear(matrix.transposed(), extent.transposed());
    writer_.clear(matrix.target(), {extent.rows, round_up(extent.cols, lanes_)});
  }

  /// Before a matrix is filled: stale bytes in its unused lanes could be subnormal, and so slow.
  void clear_padding(const Strided<T>& matrix, Shape extent) const {
    if (matrix.col_stride != 1) return clear_padding(matrix.transposed(), extent.transposed());
    if (extent.cols % lanes_ != 0)
      clear(matrix.at(0, extent.cols / lanes_ * lanes_), {extent.rows, 1});
  }

  void scale(T* first, Index count, double factor) const {
    primitives().apply_epilogue(
        {.sums = {bytes_at(first)}, .out = bytes_at(first), .cols = count, .alpha = factor});
  }

  /// Padding counts too.
  [[nodiscard]] bool is_finite(const Strided<T>& matrix, Shape extent) const {
    return primitives().softmax.is_finite(panel(matrix, extent));
  }

  /// out = or += lhs·rhs. Lanes run along `out`'s contiguous side, and the operand that shares that
  /// side must be contiguous there too.
  void multiply(const ConstMatrixRef& lhs, const ConstMatrixRef& rhs, const Strided<T>& out,
                Shape extent, Index depth, bool accumulate) const {
    primitives().multiply_dense(args_for(lhs, rhs, out, extent, depth, accumulate));
  }

  /// out += weights·rhs. Given `scores`, which lie as the weights do, it leaves out the hidden
  /// terms. That is slower, but their weight of zero would not keep a NaN or ∞ out.
  void mix(const Strided<T>& weights, T* scores, const ConstMatrixRef& rhs, const Strided<T>& out,
           Shape extent, Index depth) const {
    const DenseArgs args = args_for(weights.source(), rhs, out, extent, depth, true);
    if (scores == nullptr) return primitives().multiply_dense(args);
    primitives().softmax.multiply_visible({args, bytes_at(scores), out.col_stride != 1});
  }

 private:
  static const SddmmKernel& dots_kernel(const Target& target) {
    const std::vector<const SddmmKernel*> all = sddmm_kernels(target.isa, kDTypeOf<T>);
    return **std::ranges::find_if(all, &SddmmKernel::dots);
  }

  [[nodiscard]] DenseArgs args_for(const ConstMatrixRef& lhs, const ConstMatrixRef& rhs,
                                   const Strided<T>& out, Shape extent, Index depth,
                                   bool accumulate) const {
    if (out.col_stride != 1) {
      return args_for(rhs.transposed(), lhs.transposed(), out.transposed(), extent.transposed(),
                      depth, accumulate);
    }
    constexpr Index kUnit = sizeof(T);
    return {lhs.data,
            lhs.row_stride * kUnit,
            lhs.col_stride * kUnit,
            static_cast<int>(extent.rows),
            depth,
            rhs.data,
            rhs.row_stride * kUnit,
            vectors(extent.cols),
            bytes_at(out.data),
            out.row_stride * kUnit,
            accumulate};
  }

  const Primitives& primitives_;
  const SddmmKernel& dots_;
  EpilogueWriter writer_;
  Index lanes_;
};

/// Calls body(worker, item) for `count` items on all of a team, with a Worker made on each thread.
template <class T, class MakeWorker, class Body>
void share_out(Index count, const Team& team, const Workspace& workspace, const MakeWorker& make,
               const Body& body) {
  if (count == 0) return;
  const auto queue = WorkQueue::of(count, workspace.queue(0), team.size());
  team.run([&](int number) {
    Arena<T> arena(workspace.of_worker(number, kOperand));
    auto worker = make(arena);
    queue.drain(number, [&](Index item) { body(worker, item); });
  });
}

/// What share_out's workers need.
template <class T, class MakeWorker>
WorkspaceLayout workspace_layout_of(const MakeWorker& make) {
  Arena<T> counter;
  make(counter);
  WorkspaceLayout parts;
  parts.per_worker[kOperand] = counter.bytes();
  return parts;
}

}  // namespace tilemul::cpu
