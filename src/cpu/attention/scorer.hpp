#pragma once

// The step that all passes share: the scores of a tile of queries against a chunk of keys.
//
// Lanes run across the queries. So the softmax needs no sum across lanes, and keys are only
// broadcast, never transposed. Queries that are too few to fill a vector are stored in rows
// instead, and scored with dot products.

#include <cmath>

#include "cpu/attention/float_engine.hpp"
#include "cpu/attention/pair_engine.hpp"

namespace tilemul::cpu {

/// Calls body(an engine). It picks one that rounds the weights to bfloat16 only if `may_round`.
template <class Body>
void with_engine(const AttentionCall& call, bool may_round, const Target& target,
                 const Body& body) {
  const DType dtype = call.q.first.dtype;
  if (dtype == DType::float64) return body(FloatEngine<double>{});
  if (dtype == DType::bfloat16 && may_round && pair_kernels_for(target.isa) != nullptr)
    return body(PairEngine{});
  body(FloatEngine<float>{});
}

template <class Engine>
class Scorer {
 public:
  using T = typename Engine::Sum;

  Scorer(const HostCall& call, bool is_backward, const Algebra<T>& algebra, Arena<T>& arena)
      : call_(call),
        algebra_(algebra),
        dots_(call, call.q, call.k, call.depth, algebra, arena),
        scores_(arena, kMostChunkKeys),
        spare_(arena, kMostChunkKeys),
        slopes_(is_backward && call.softcap != 0
                    ? QueryMatrix<T>(arena, kMostChunkKeys).across().data
                    : nullptr),
        // The exponential can apply the scale at no cost.
        defers_scale_(Engine::kTakesPairs && !is_backward && !call.bias && call.softcap == 0 &&
                      call.scale > 1e-30 && call.scale < 1e30) {}

  void start(const QueryTile& tile, bool may_lie_in_rows) {
    tile_ = tile;
    is_across_ = Engine::kTakesPairs || !may_lie_in_rows || 2 * tile.rows() > algebra_.lanes();
    dots_.start(tile, is_across_, call_.scale);
    if (!call_.dropout.is_on()) return;
    tile.for_each_head([&](Index head, Index row) {
      const std::uint32_t code = call_.dropout.code_of_head(tile.sequence, head);
      for (Index i = 0; i < tile.queries.size(); ++i)
        query_codes_[row + i] = Dropout::code_of_query(code, tile.queries.begin + i);
    });
  }

  [[nodiscard]] Strided<T> scores() const { return scores_.lying(is_across_); }
  /// The factor that the scores still lack.
  [[nodiscard]] double pending_scale() const { return defers_scale_ ? call_.scale : 1; }

  /// Hidden scores become −∞. `keeps_copy` saves a copy, by which later steps recognise them.
  void score(const Chunk& chunk, bool keeps_copy) {
    const Shape extent{tile_.rows(), chunk.size};
    dots_.run(tile_, chunk, scores());
    if (!is_across_ && (call_.softcap != 0 || call_.dropout.is_on())) clear_spare_lanes(extent);
    if (Engine::kTakesPairs && !defers_scale_) algebra_.scale(scores(), extent, call_.scale);
    if (call_.softcap != 0)
      softmax().cap(algebra_.panel(scores(), extent), call_.softcap, bytes_at(slopes_));
    if (call_.bias) add_bias(chunk, *call_.bias);
    if (chunk.visible != nullptr) hide(*chunk.visible, chunk.size);
    has_copy_ = keeps_copy;
    if (!keeps_copy) return;
    const Strided<T> copy = spare_.lying(is_across_);
    algebra_.clear_padding(copy, extent);
    algebra_.writer().copy(scores().source(), copy.target(), extent);
  }

  /// The copy that score() kept, or null.
  [[nodiscard]] const T* kept_scores() const {
    return has_copy_ ? spare_.lying(is_across_).data : nullptr;
  }

  /// Turns the scores into weights; see AbsorbArgs.
  void absorb(const Chunk& chunk, T* maxima, T* totals, T* factors) const {
    if (is_across_) {
      const Panel panel = algebra_.panel(scores(), {tile_.rows(), chunk.size});
      return softmax().absorb_columns({panel.data, chunk.size, bytes_at(maxima), bytes_at(totals),
                                       bytes_at(factors), panel.stride, panel.vectors,
                                       pending_scale()});
    }
    for (Index row = 0; row < tile_.rows(); ++row) {
      softmax().absorb_row({bytes_at(&scores()(row, 0)), chunk.size, bytes_at(maxima + row),
                            bytes_at(totals + row), bytes_at(factors + row)});
    }
  }

  /// Applies any dropout to a matrix that has the scores' layout.
  void drop(const Chunk& chunk, const Strided<T>& matrix) const {
    const Dropout& dropout = call_.dropout;
    if (!dropout.is_on()) return;
    std::array<std::uint32_t, kMostChunkKeys> key_codes{};
    for (const KeySpan& span : chunk.spans) {
      for (Index i = 0; i < span.keys.size(); ++i)
        key_codes[span.column + i] = dropout.code_of_key(span.keys.begin + i);
    }
    softmax().drop({algebra_.panel(matrix, {tile_.rows(), chunk.size}),
                    is_across_ ? key_codes.data() : query_codes_.data(),
                    is_across_ ? query_codes_.data() : key_codes.data(), dropout.threshold,
                    dropout.factor});
  }

  /// Turns the gradients of the capped scores into those of the uncapped scores.
  void uncap(const Chunk& chunk, const Strided<T>& gradients) const {
    if (slopes_ == nullptr) return;
    softmax().chain(algebra_.panel(gradients, {tile_.rows(), chunk.size}), bytes_at(slopes_));
  }

 private:
  [[nodiscard]] const SoftmaxKernels& softmax() const { return algebra_.primitives().softmax; }

  // Dot products leave stale bytes in the spare lanes, which could be subnormal and so slow.
  void clear_spare_lanes(Shape extent) const {
    for (Index row = 0; row < extent.rows; ++row) {
      std::fill(&scores()(row, extent.cols),
                &scores()(row, round_up(extent.cols, algebra_.lanes())), T{0});
    }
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

  const HostCall& call_;
  const Algebra<T>& algebra_;
  typename Engine::Dots dots_;
  QueryMatrix<T> scores_;
  // Holds first the bias, and then the copy of the scores.
  QueryMatrix<T> spare_;
  // The soft cap's derivative at each score, or null.
  T* slopes_;
  bool defers_scale_;
  QueryTile tile_{};
  std::array<std::uint32_t, kMostTileRows> query_codes_{};
  bool is_across_ = true;
  bool has_copy_ = false;
};

}  // namespace tilemul::cpu
