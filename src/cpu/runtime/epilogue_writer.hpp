#pragma once

#include <algorithm>

#include "backend/product.hpp"
#include "cpu/model/machine.hpp"
#include "matrix/masks.hpp"

namespace tilemul::cpu {

/// Applies the epilogue to rectangles of sums, and writes them to the output.
class EpilogueWriter {
 public:
  EpilogueWriter(const Primitives& primitives, DType sum) : primitives_(primitives), sum_(sum) {}

  void copy(const ConstMatrixRef& from, const MatrixRef& to, Shape extent) const {
    primitives_.copy(from, to, extent.rows, extent.cols);
  }
  void clear(const MatrixRef& to, Shape extent) const { copy(zeros(), to, extent); }
  [[nodiscard]] ConstMatrixRef zeros() const;
  /// Sets the absent elements in `to` to `value`. `to` holds `extent` consecutive elements of a
  /// block, starting at the block's element `first`.
  void fill_absent(BlockMask mask, Index first, const MatrixRef& to, Shape extent,
                   double value = 0) const;

  /// out = epilogue(sums · factors). The sums may have any type and strides. The factors are
  /// optional, and must have the type `sum` and strides of 0 or 1. `streams` allows stores that
  /// bypass the caches, which need a fence: see Primitives::stream.
  void deliver(const ConstMatrixRef& sums, const MatrixRef& out, Shape extent,
               const EpilogueArgs& epilogue, const ConstMatrixRef& factors = {},
               bool streams = false) const;

  /// out = epilogue(source(0) + … + source(count − 1)), added in that order.
  template <class Source>
  void reduce(Index count, const Source& source, const MatrixRef& out, Shape extent,
              const EpilogueArgs& epilogue) const {
    if (count <= 1) return deliver(count == 0 ? zeros() : source(0), out, extent, epilogue);
    for_each_patch(extent, [&](Index row, Index col, Shape patch) {
      Patch memory;
      const MatrixRef total{memory.bytes, sum_, patch.cols, 1};
      copy(source(0).at(row, col), total, patch);
      for (Index i = 1; i < count; ++i) deliver(source(i).at(row, col), total, patch, {.beta = 1});
      deliver(total.as_const(), out.at(row, col), patch, epilogue.at(row, col));
    });
  }

 private:
  // A patch is the part of a rectangle that is copied at a time. Three fit in any L1 cache.
  static constexpr Index kPatchElements = 1024;
  struct Patch {
    alignas(64)
        std::byte bytes[kPatchElements * size_of(DType::complex128)];  // NOLINT(*-avoid-c-arrays)
  };

  struct Delivery;
  /// Transposes the sums and applies the epilogue in one pass, on whole squares of vectors. Returns
  /// the extent that it wrote, which is empty if the types or strides do not suit it.
  [[nodiscard]] Shape deliver_squares(const Delivery& all, bool streams) const;
  void deliver_rows(const Delivery& all) const;

  // A patch has at least 16 rows if the extent does, so that transposing it fills whole vectors.
  template <class Body>
  static void for_each_patch(Shape extent, const Body& body) {
    if (extent.area() == 0) return;
    const Index cols =
        std::min(extent.cols, kPatchElements / std::min<Index>(extent.rows, 16) / 16 * 16);
    const Index rows = kPatchElements / cols;
    for (Index row = 0; row < extent.rows; row += rows) {
      for (Index col = 0; col < extent.cols; col += cols) {
        body(row, col, Shape{std::min(rows, extent.rows - row), std::min(cols, extent.cols - col)});
      }
    }
  }

  const Primitives& primitives_;
  DType sum_;
};

}  // namespace tilemul::cpu
