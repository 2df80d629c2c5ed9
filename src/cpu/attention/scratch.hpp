#pragma once

// Matrices in scratch memory, and the arithmetic on them.

#include <algorithm>
#include <limits>

#include "cpu/attention/tiles.hpp"
#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/runtime/team.hpp"
#include "cpu/runtime/workspace.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {

template <class T>
inline constexpr T kHidden = -std::numeric_limits<T>::infinity();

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

/// Hands out one worker's scratch memory. Given no memory, it only counts the bytes.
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
  Algebra(const Target& target, bool in_pairs)
      : primitives_(primitives_for(target.isa, kDTypeOf<T>)),
        dots_(dots_kernel(target)),
        pairs_(in_pairs ? pair_kernels_for(target.isa) : nullptr),
        writer_(primitives_, kDTypeOf<T>),
        lanes_(primitives_.vector_bytes / Index{sizeof(T)}) {}

  [[nodiscard]] const Primitives& primitives() const { return primitives_; }
  [[nodiscard]] const EpilogueWriter& writer() const { return writer_; }
  [[nodiscard]] const PairKernels& pairs() const { return *pairs_; }
  void take_dots(SddmmArgs args) const {
    // The same queries meet the next keys.
    args.later_lhs = args.lhs;
    dots_.run(args);
  }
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

  /// Call before filling a matrix: stale bytes in its unused lanes could be subnormal and so slow.
  void clear_padding(const Strided<T>& matrix, Shape extent) const {
    if (matrix.col_stride != 1) return clear_padding(matrix.transposed(), extent.transposed());
    if (extent.cols % lanes_ != 0)
      clear(matrix.at(0, extent.cols / lanes_ * lanes_), {extent.rows, 1});
  }

  /// Also scales the padding.
  void scale(const Strided<T>& matrix, Shape extent, double factor) const {
    const Panel all = panel(matrix, extent);
    const Index stride = all.stride / Index{sizeof(T)};
    primitives().apply_epilogue({.sums = {all.data, stride},
                                 .out = all.data,
                                 .out_stride = stride,
                                 .rows = all.rows,
                                 .cols = all.vectors * lanes_,
                                 .alpha = factor});
  }

  /// Also checks the padding.
  [[nodiscard]] bool is_finite(const Strided<T>& matrix, Shape extent) const {
    return primitives().softmax.is_finite(panel(matrix, extent));
  }

  /// out = lhs·rhs, or += if `accumulate`. The rows of `rhs` and `out` must be contiguous.
  [[nodiscard]] DenseArgs product(const ConstMatrixRef& lhs, const ConstMatrixRef& rhs,
                                  const Strided<T>& out, Shape extent, Index depth,
                                  bool accumulate) const {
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

 private:
  static const SddmmKernel& dots_kernel(const Target& target) {
    const std::vector<const SddmmKernel*> all = sddmm_kernels(target.isa, kDTypeOf<T>);
    return **std::ranges::find_if(all, &SddmmKernel::dots);
  }

  const Primitives& primitives_;
  const SddmmKernel& dots_;
  const PairKernels* pairs_;
  EpilogueWriter writer_;
  Index lanes_;
};

/// Room for a matrix with a row for each query of a tile, in either orientation.
template <class T>
class QueryMatrix {
 public:
  QueryMatrix(Arena<T>& arena, Index cols)
      : pitch_(Arena<T>::pitch(cols)),
        data_(arena.take(std::max(kMostTileRows * pitch_, cols * kAcrossPitch))) {}

  [[nodiscard]] Strided<T> across() const { return {data_, 1, kAcrossPitch}; }
  [[nodiscard]] Strided<T> in_rows() const { return {data_, pitch_, 1}; }
  [[nodiscard]] Strided<T> lying(bool is_across) const { return is_across ? across() : in_rows(); }

 private:
  static constexpr Index kAcrossPitch = Arena<T>::pitch(kMostTileRows);
  Index pitch_;
  T* data_;
};

template <class T>
void gather_queries(const Algebra<T>& algebra, const Heads<const std::byte>& source,
                    const QueryTile& tile, const Strided<T>& to, Index cols) {
  algebra.clear_padding(to, {tile.rows(), cols});
  tile.for_each_head([&](Index head, Index row) {
    algebra.writer().copy(source.at(tile.sequence, head, tile.queries.begin),
                          to.at(row, 0).target(), {tile.queries.size(), cols});
  });
}

/// Calls body(worker, item) for `count` items on a team. Each thread gets its worker from `make`.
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

/// The workspace that share_out's workers need.
template <class T, class MakeWorker>
WorkspaceLayout workspace_layout_of(const MakeWorker& make) {
  Arena<T> counter;
  make(counter);
  WorkspaceLayout parts;
  parts.per_worker[kOperand] = counter.bytes();
  return parts;
}

}  // namespace tilemul::cpu
