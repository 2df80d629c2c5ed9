#pragma once

// The step that both directions share: the scores of a tile of queries against a chunk of keys.
//
// Lanes run across the queries. Then the softmax needs no sum across lanes, and keys and values are
// only ever broadcast, so they need no transposing. Too few queries to fill a vector lie in rows
// instead, and take dot products.

#include <limits>

#include "cpu/attention/scratch.hpp"

namespace tilemul::cpu {

template <class T>
inline constexpr T kHidden = -std::numeric_limits<T>::infinity();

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

/// Brings the keys or the values of a chunk together, as contiguous rows of T.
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

  [[nodiscard]] ConstMatrixRef fetch(const QueryTile& tile, const Chunk& chunk) const {
    const ConstMatrixRef all = source_.at(tile.sequence, call_.key_head_of(tile.heads.begin));
    // Rows far apart would crowd a few sets of the cache, which matters once they are used again.
    const bool is_compact = all.row_stride == depth_ || 2 * tile.rows() <= algebra_.lanes();
    if (is_usable_ && is_compact && chunk.spans.size() == 1) {
      return all.at(chunk.spans[0].keys.begin, 0);
    }
    algebra_.clear_padding(copy_, {chunk.size, depth_});
    for (const KeySpan& span : chunk.spans) {
      algebra_.writer().copy(all.at(span.keys.begin, 0), copy_.at(span.column, 0).target(),
                             {span.keys.size(), depth_});
    }
    return copy_.source();
  }

 private:
  const AttentionCall& call_;
  const Heads<const std::byte>& source_;
  Index depth_;
  const Algebra<T>& algebra_;
  bool is_usable_;
  Strided<T> copy_;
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

template <class T>
class Scorer {
 public:
  Scorer(const AttentionCall& call, const Algebra<T>& algebra, Arena<T>& arena)
      : call_(call),
        algebra_(algebra),
        queries_(arena, call.depth),
        scores_(arena, kMostChunkKeys),
        spare_(arena, kMostChunkKeys) {}

  void start(const QueryTile& tile, bool is_across) {
    tile_ = tile;
    is_across_ = is_across;
    gather_queries(algebra_, call_.q, tile, queries(), call_.depth);
    const Panel panel = algebra_.panel(queries(), {tile.rows(), call_.depth});
    for (Index row = 0; row < panel.rows; ++row) {
      algebra_.scale(reinterpret_cast<T*>(panel.data + row * panel.stride),
                     panel.vectors * algebra_.lanes(), call_.scale);
    }
  }

  /// Scaled.
  [[nodiscard]] Strided<T> queries() const { return queries_.lying(is_across_); }
  [[nodiscard]] Strided<T> scores() const { return scores_.lying(is_across_); }
  [[nodiscard]] bool is_across() const { return is_across_; }

  /// Hidden scores become −∞. If `keeps_copy`, later steps can still tell which those were.
  void score(const Chunk& chunk, const ConstMatrixRef& keys, bool keeps_copy) {
    if (is_across_) {
      algebra_.multiply(queries().source(), keys.transposed(), scores(), {tile_.rows(), chunk.size},
                        call_.depth, false);
    } else {
      take_dots(chunk, keys);
    }
    if (call_.bias) add_bias(chunk, *call_.bias);
    if (chunk.visible != nullptr) hide(*chunk.visible, chunk.size);
    has_copy_ = keeps_copy;
    if (!keeps_copy) return;
    const Strided<T> copy = spare_.lying(is_across_);
    algebra_.clear_padding(copy, {tile_.rows(), chunk.size});
    algebra_.writer().copy(scores().source(), copy.target(), {tile_.rows(), chunk.size});
  }

  /// The copy from this column on, or null.
  [[nodiscard]] T* kept_scores(Index column = 0) const {
    return has_copy_ ? &spare_.lying(is_across_)(0, column) : nullptr;
  }

 private:
  void take_dots(const Chunk& chunk, const ConstMatrixRef& keys) const {
    constexpr Index kUnit = sizeof(T);
    std::array<const std::byte*, kMostChunkKeys> rows;
    std::array<std::byte*, kMostChunkKeys> columns;
    for (Index key = 0; key < chunk.size; ++key) {
      rows[key] = keys.data + key * keys.row_stride * kUnit;
      columns[key] = bytes_at(&scores()(0, key));
    }
    algebra_.take_dots({bytes_at(queries().data), queries().row_stride * kUnit, kUnit,
                        static_cast<int>(tile_.rows()), call_.depth, rows.data(), kUnit,
                        columns.data(), scores().row_stride * kUnit, static_cast<int>(chunk.size)});
  }

  void add_bias(const Chunk& chunk, const Bias<const std::byte>& bias) const {
    const Strided<T> terms = spare_.lying(is_across_);
    const Shape extent{tile_.rows(), chunk.size};
    algebra_.clear_padding(terms, extent);
    for_each_bias(
        call_, bias, tile_, chunk, [&](Index row, const ConstMatrixRef& from, Range columns) {
          copy_bias(from, terms.at(row, columns.begin), {tile_.queries.size(), columns.size()});
        });
    algebra_.primitives().softmax.add_bias(algebra_.panel(scores(), extent), bytes_at(terms.data));
  }

  void copy_bias(const ConstMatrixRef& from, const Strided<T>& to, Shape extent) const {
    if (size_of(from.dtype) <= Index{sizeof(T)}) {
      return algebra_.writer().copy(from, to.target(), extent);
    }
    for (Index row = 0; row < extent.rows; ++row) {
      for (Index col = 0; col < extent.cols; ++col) {
        to(row, col) = narrowed_bias<T>(*reinterpret_cast<const double*>(from.at(row, col).data));
      }
    }
  }

  void hide(const Visible& visible, Index keys) const {
    const Primitives& primitives = algebra_.primitives();
    if (is_across_)
      return primitives.hide_columns(algebra_.panel(scores(), {tile_.rows(), keys}),
                                     visible.data());
    for (Index row = 0; row < tile_.rows(); ++row)
      primitives.fill_absent(bytes_at(&scores()(row, 0)), visible[row], static_cast<int>(keys),
                             kHidden<T>);
  }

  const AttentionCall& call_;
  const Algebra<T>& algebra_;
  QueryMatrix<T> queries_;
  QueryMatrix<T> scores_;
  // First the bias, and then the copy of the scores.
  QueryMatrix<T> spare_;
  QueryTile tile_{};
  bool is_across_ = true;
  bool has_copy_ = false;
};

}  // namespace tilemul::cpu
