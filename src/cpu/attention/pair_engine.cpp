#include "cpu/attention/pair_engine.hpp"

#include <cmath>
#include <cstring>

#include "matrix/scalar.hpp"

namespace tilemul::cpu {
namespace {

using Matrix = PairEngine::Matrix;
using RowList = std::array<const std::byte*, std::max(kMostChunkKeys, kMostTileRows)>;

// The number of pairs that hold `steps` terms, rounded up to whole registers.
constexpr Index pairs_for(Index steps) { return round_up(ceil_div(steps, 2), kPairSide); }

MatrixRef as_halves(const Matrix& pairs) {
  return {bytes_at(pairs.data), DType::bfloat16, 2 * pairs.row_stride, 1};
}

// Views the same memory with a pair as the element. The row stride must be even.
ConstMatrixRef as_pairs(const ConstMatrixRef& halves) {
  return {halves.data, DType::float32, halves.row_stride / 2, 1};
}

bool fill_whole_registers(const Chunk& chunk) {
  return std::ranges::all_of(chunk.spans,
                             [](const KeySpan& span) { return span.keys.size() % kPairSide == 0; });
}

void list_rows(const ConstMatrixRef& first, Range places, RowList& list) {
  const std::byte* row = first.data;
  for (Index i = places.begin; i < places.end;
       ++i, row += first.row_stride * Index{sizeof(BFloat16)})
    list[i] = row;
}

// Runs before out += weights·joined. Replaces each NaN or ∞ in `joined` by zero, and adds its terms
// to `out` directly unless they are hidden. The sums that it does not reach keep the same bits.
void take_out_non_finite(const Matrix& weights, const float* scores, const Matrix& joined,
                         const Matrix& out, Shape extent, Index steps) {
  for (Index step = 0; step < steps; ++step) {
    for (Index col = 0; col < extent.cols; ++col) {
      std::byte* place = bytes_at(&joined(step / 2, col)) + step % 2 * sizeof(BFloat16);
      BFloat16 element{};
      std::memcpy(&element.bits, place, sizeof element);
      if (std::isfinite(widen(element))) continue;
      std::memset(place, 0, sizeof element);
      for (Index row = 0; row < extent.rows; ++row) {
        const float* weight = &weights(row, step);
        if (scores[weight - weights.data] != kHidden<float>)
          out(row, col) += *weight * widen(element);
      }
    }
  }
}

}  // namespace

PairEngine::Rows::Rows(const AttentionCall& call, const Heads<const std::byte>& source, Index depth,
                       const Algebra<float>& algebra, Arena<float>& arena)
    : call_(call),
      source_(source),
      depth_(depth),
      algebra_(algebra),
      copy_(arena.take(kMostChunkKeys, pairs_for(depth))) {}

ConstMatrixRef PairEngine::Rows::of_head(const QueryTile& tile) const {
  return source_.at(tile.sequence, call_.key_head_of(tile.heads.begin));
}

ConstMatrixRef PairEngine::Rows::copied(const QueryTile& tile, const Chunk& chunk) const {
  const Index pairs = pairs_for(depth_);
  if (2 * pairs > depth_) algebra_.clear(copy_.at(0, pairs - kPairSide), {chunk.size, kPairSide});
  if (const Index spare = round_up(chunk.size, kPairSide) - chunk.size; spare > 0)
    algebra_.clear(copy_.at(chunk.size, 0), {spare, pairs});
  const ConstMatrixRef all = of_head(tile);
  for (const KeySpan& span : chunk.spans) {
    algebra_.writer().copy(all.at(span.keys.begin, 0), as_halves(copy_).at(span.column, 0),
                           {span.keys.size(), depth_});
  }
  return as_halves(copy_).as_const();
}

PairEngine::Dots::Dots(const AttentionCall& call, const Heads<const std::byte>& own,
                       const Heads<const std::byte>& others, Index depth,
                       const Algebra<float>& algebra, Arena<float>& arena)
    : own_(own),
      algebra_(algebra),
      queries_(arena.take(pairs_for(depth), kMostTileRows)),
      keys_(call, others, depth, algebra, arena) {}

// Every worker holds a Dots while it multiplies, so this is the place to release AMX's registers.
PairEngine::Dots::~Dots() { algebra_.pairs().release(); }

void PairEngine::Dots::start(const QueryTile& tile, bool /*is_across*/, double /*factor*/) const {
  const Index depth = keys_.depth();
  if (tile.rows() % kPairSide != 0 || 2 * pairs_for(depth) > depth)
    algebra_.clear(queries_, {pairs_for(depth), tile.rows()});
  tile.for_each_head([&](Index head, Index row) {
    algebra_.pairs().pack(own_.at(tile.sequence, head, tile.queries.begin).transposed(),
                          queries_.at(0, row).target(), depth, tile.queries.size());
  });
}

void PairEngine::Dots::run(const QueryTile& tile, const Chunk& chunk, const Matrix& out) const {
  const Index pairs = pairs_for(keys_.depth());
  const auto multiply = [&](const ConstMatrixRef& keys, Range columns) {
    algebra_.pairs().multiply(
        algebra_.product(as_pairs(keys), queries_.source(), out.transposed().at(columns.begin, 0),
                         {round_up(columns.size(), kPairSide), tile.rows()}, pairs, false));
  };
  const ConstMatrixRef all = keys_.of_head(tile);
  if (all.col_stride != 1 || all.row_stride % 2 != 0 || 2 * pairs != keys_.depth() ||
      !fill_whole_registers(chunk)) {
    return multiply(keys_.copied(tile, chunk), {0, chunk.size});
  }
  for (const KeySpan& span : chunk.spans) multiply(all.at(span.keys.begin, 0), span.columns());
}

PairEngine::Mixer::Mixer(const AttentionCall& call, const Heads<const std::byte>& others,
                         Index width, const Algebra<float>& algebra, Arena<float>& arena)
    : algebra_(algebra),
      values_(call, others, width, algebra, arena),
      joined_(arena.take(pairs_for(kMostChunkKeys), width)),
      rounded_(arena.take(kMostTileRows, pairs_for(kMostChunkKeys))) {}

void PairEngine::Mixer::add(const QueryTile& tile, const Chunk& chunk, const Matrix& weights,
                            const float* scores, const Matrix& out) const {
  const PairKernels& kernels = algebra_.pairs();
  const Index width = values_.depth();
  const Index pairs = pairs_for(chunk.size);
  RowList rows;
  if (const ConstMatrixRef all = values_.of_head(tile); all.col_stride == 1) {
    for (const KeySpan& span : chunk.spans)
      list_rows(all.at(span.keys.begin, 0), span.columns(), rows);
  } else {
    list_rows(values_.copied(tile, chunk), {0, chunk.size}, rows);
  }
  kernels.join_rows(rows.data(), chunk.size, width, algebra_.panel(joined_, {pairs, width}));
  kernels.round_columns(algebra_.panel(weights, {tile.rows(), chunk.size}), bytes_at(rounded_.data),
                        rounded_.row_stride * Index{sizeof(float)});
  if (scores != nullptr)
    take_out_non_finite(weights, scores, joined_, out, {tile.rows(), width}, chunk.size);
  kernels.multiply(algebra_.product(rounded_.source(), joined_.source(), out, {tile.rows(), width},
                                    pairs, true));
}

PairEngine::Spreader::Spreader(const Heads<const std::byte>& own, Index width,
                               const Algebra<float>& algebra, Arena<float>& arena)
    : own_(own),
      width_(width),
      algebra_(algebra),
      rows_(arena.take(kMostTileRows, width)),
      joined_(arena.take(pairs_for(kMostTileRows), width)),
      rounded_(arena.take(kMostChunkKeys, pairs_for(kMostTileRows))),
      products_(arena.take(kMostChunkKeys, width)) {}

bool PairEngine::Spreader::start(const QueryTile& tile) const {
  tile.for_each_head([&](Index head, Index row) {
    algebra_.writer().copy(own_.at(tile.sequence, head, tile.queries.begin),
                           as_halves(rows_).at(row, 0), {tile.queries.size(), width_});
  });
  join(tile.rows());
  gather_queries(algebra_, own_, tile, products_, width_);
  return algebra_.is_finite(products_, {tile.rows(), width_});
}

void PairEngine::Spreader::join(Index rows) const {
  RowList list;
  list_rows(as_halves(rows_).as_const(), {0, rows}, list);
  algebra_.pairs().join_rows(list.data(), rows, width_,
                             algebra_.panel(joined_, {pairs_for(rows), width_}));
}

void PairEngine::Spreader::add(const QueryTile& tile, const Chunk& chunk, const Matrix& weights,
                               const float* scores, const Matrix& sums, Index first_key) const {
  const Index rows = tile.rows();
  // Unused lanes take part in this sum, and may hold NaN: zero times a key that is not finite.
  for (Index key = 0; rows % kPairSide != 0 && key < chunk.size; ++key)
    std::fill(&weights(rows, key), &weights(round_up(rows, kPairSide), key), 0.0F);
  algebra_.pairs().round_rows(algebra_.panel(weights, {rows, chunk.size}), bytes_at(rounded_.data),
                              rounded_.row_stride * Index{sizeof(float)});
  const auto sums_of = [&](const KeySpan& span) { return sums.at(span.keys.begin - first_key, 0); };
  for (const KeySpan& span : chunk.spans) {
    if (scores == nullptr) break;
    join(rows);
    take_out_non_finite(weights.at(0, span.column).transposed(),
                        scores + span.column * weights.col_stride, joined_, sums_of(span),
                        {span.keys.size(), width_}, rows);
  }
  const auto multiply = [&](Range columns, const Matrix& out, bool accumulate) {
    algebra_.pairs().multiply(algebra_.product(rounded_.at(columns.begin, 0).source(),
                                               joined_.source(), out, {columns.size(), width_},
                                               pairs_for(rows), accumulate));
  };
  if (fill_whole_registers(chunk)) {
    for (const KeySpan& span : chunk.spans) multiply(span.columns(), sums_of(span), true);
    return;
  }
  multiply({0, chunk.size}, products_, false);
  for (const KeySpan& span : chunk.spans) {
    algebra_.writer().deliver(products_.at(span.column, 0).source(), sums_of(span).target(),
                              {span.keys.size(), width_}, {.beta = 1});
  }
}

}  // namespace tilemul::cpu
