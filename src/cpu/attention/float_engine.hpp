#pragma once

// An *engine* has attention's three kinds of product, for a tile of queries and a chunk of keys:
//
//   Dots     [queries × keys] = rows of q or dout · rows of k or v    scores, and their gradients
//   Mixer    [queries × width] += weights · rows of v or k            out, and dq
//   Spreader [keys × width]    += weightsᵀ · rows of dout or q        dv and dk
//
// Given the scores, in the weights' layout, Mixer and Spreader skip the hidden terms. That is
// slower, but a weight of zero would let a NaN or ∞ through.
//
// This engine multiplies in the type of the sums.

#include "cpu/attention/scratch.hpp"

namespace tilemul::cpu {

/// A chunk's keys or values as contiguous rows of T. They are read in place if possible, or copied.
template <class T>
class KeyRows {
 public:
  KeyRows(const AttentionCall& call, const Heads<const std::byte>& source, Index depth,
          const Algebra<T>& algebra, Arena<T>& arena)
      : call_(call),
        source_(source),
        depth_(depth),
        algebra_(algebra),
        is_usable_(source.first.dtype == kDTypeOf<T> && source.first.col_stride == 1 &&
                   depth % algebra.lanes() == 0),
        copy_(arena.take(kMostChunkKeys, depth)) {}

  /// Calls body(rows, the chunk's columns that they are for), in order.
  template <class Body>
  void for_each_run(const QueryTile& tile, const Chunk& chunk, bool are_reused,
                    const Body& body) const {
    // Shorter runs would not fill a register tile.
    constexpr Index kMostRuns = 4;
    const ConstMatrixRef all = source_.at(tile.sequence, call_.key_head_of(tile.heads.begin));
    // Rows that lie far apart would compete for a few cache sets, so copy those that are reused.
    if (is_usable_ && (all.row_stride == depth_ || !are_reused) &&
        std::ssize(chunk.spans) <= kMostRuns) {
      for (const KeySpan& span : chunk.spans) body(all.at(span.keys.begin, 0), span.columns());
      return;
    }
    algebra_.clear_padding(copy_, {chunk.size, depth_});
    for (const KeySpan& span : chunk.spans) {
      algebra_.writer().copy(all.at(span.keys.begin, 0), copy_.at(span.column, 0).target(),
                             {span.keys.size(), depth_});
    }
    body(copy_.source(), Range{0, chunk.size});
  }

  [[nodiscard]] Index depth() const { return depth_; }

 private:
  const AttentionCall& call_;
  const Heads<const std::byte>& source_;
  Index depth_;
  const Algebra<T>& algebra_;
  bool is_usable_;
  Strided<T> copy_;
};

template <class T>
struct FloatEngine {
  using Sum = T;
  static constexpr bool kTakesPairs = false;

  static void add_product(const Algebra<T>& algebra, const DenseArgs& args, const T* scores) {
    if (scores == nullptr) return algebra.primitives().multiply_dense(args);
    algebra.primitives().softmax.multiply_visible(args, reinterpret_cast<const std::byte*>(scores));
  }

  class Dots {
   public:
    Dots(const AttentionCall& call, const Heads<const std::byte>& own,
         const Heads<const std::byte>& others, Index depth, const Algebra<T>& algebra,
         Arena<T>& arena)
        : own_(own),
          algebra_(algebra),
          queries_(arena, depth),
          keys_(call, others, depth, algebra, arena) {}

    void start(const QueryTile& tile, bool is_across, double factor) {
      const Strided<T> queries = queries_.lying(is_across);
      gather_queries(algebra_, own_, tile, queries, keys_.depth());
      if (factor != 1) algebra_.scale(queries, {tile.rows(), keys_.depth()}, factor);
    }

    void run(const QueryTile& tile, const Chunk& chunk, const Strided<T>& out) const {
      keys_.for_each_run(tile, chunk, false, [&](const ConstMatrixRef& keys, Range columns) {
        if (out.col_stride == 1) return take_dots(tile, keys, columns, out);
        algebra_.primitives().multiply_dense(algebra_.product(
            keys, queries_.across().transposed().source(), out.transposed().at(columns.begin, 0),
            {columns.size(), tile.rows()}, keys_.depth(), false));
      });
    }

   private:
    void take_dots(const QueryTile& tile, const ConstMatrixRef& keys, Range range,
                   const Strided<T>& out) const {
      constexpr Index kUnit = sizeof(T);
      const Strided<T> queries = queries_.in_rows();
      std::array<const std::byte*, kMostChunkKeys> rows;
      std::array<std::byte*, kMostChunkKeys> columns;
      for (Index key = 0; key < range.size(); ++key) {
        rows[key] = keys.data + key * keys.row_stride * kUnit;
        columns[key] = bytes_at(&out(0, range.begin + key));
      }
      algebra_.take_dots({bytes_at(queries.data), queries.row_stride * kUnit, kUnit,
                          static_cast<int>(tile.rows()), keys_.depth(), rows.data(), kUnit,
                          columns.data(), out.row_stride * kUnit, static_cast<int>(range.size())});
    }

    const Heads<const std::byte>& own_;
    const Algebra<T>& algebra_;
    QueryMatrix<T> queries_;
    KeyRows<T> keys_;
  };

  class Mixer {
   public:
    Mixer(const AttentionCall& call, const Heads<const std::byte>& others, Index width,
          const Algebra<T>& algebra, Arena<T>& arena)
        : algebra_(algebra), values_(call, others, width, algebra, arena) {}

    void add(const QueryTile& tile, const Chunk& chunk, const Strided<T>& weights, const T* scores,
             const Strided<T>& out) const {
      const bool are_reused = 2 * tile.rows() > algebra_.lanes();
      values_.for_each_run(
          tile, chunk, are_reused, [&](const ConstMatrixRef& values, Range columns) {
            add_product(algebra_,
                        algebra_.product(weights.at(0, columns.begin).source(), values, out,
                                         {tile.rows(), values_.depth()}, columns.size(), true),
                        scores == nullptr ? nullptr : scores + columns.begin * weights.col_stride);
          });
    }

   private:
    const Algebra<T>& algebra_;
    KeyRows<T> values_;
  };

  class Spreader {
   public:
    Spreader(const Heads<const std::byte>& own, Index width, const Algebra<T>& algebra,
             Arena<T>& arena)
        : own_(own), width_(width), algebra_(algebra), rows_(arena.take(kMostTileRows, width)) {}

    /// Returns whether the tile's rows are finite.
    [[nodiscard]] bool start(const QueryTile& tile) const {
      gather_queries(algebra_, own_, tile, rows_, width_);
      return algebra_.is_finite(rows_, {tile.rows(), width_});
    }

    /// `sums` has a row for each key from `first_key` on.
    void add(const QueryTile& tile, const Chunk& chunk, const Strided<T>& weights, const T* scores,
             const Strided<T>& sums, Index first_key) const {
      for (const KeySpan& span : chunk.spans) {
        add_product(algebra_,
                    algebra_.product(weights.at(0, span.column).transposed().source(),
                                     rows_.source(), sums.at(span.keys.begin - first_key, 0),
                                     {span.keys.size(), width_}, tile.rows(), true),
                    scores == nullptr ? nullptr : scores + span.column * weights.col_stride);
      }
    }

   private:
    const Heads<const std::byte>& own_;
    Index width_;
    const Algebra<T>& algebra_;
    Strided<T> rows_;
  };
};

}  // namespace tilemul::cpu
