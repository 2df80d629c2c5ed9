#include <cmath>

#include "cpu/attention/scorer.hpp"

namespace tilemul::cpu {
namespace {

// A tile with many keys is done in parts, whose results are then merged. Each part has a row of
// outputs, followed by its log-sum-exp, for each row of the tile.
struct SplitTile {
  QueryTile whole;
  Index parts;
  Index first_row;
};

struct Job {
  QueryTile tile;
  // In the parts' results, unless the tile is whole.
  std::optional<Index> first_row;
};

// The cuts depend on the problem alone, so that the number of threads changes no bit.
struct Jobs {
  Jobs(const AttentionCall& call, std::span<const QueryTile> tiles) {
    constexpr Index kEnoughJobs = 128;
    constexpr Index kLeastKeys = 1024;
    Index keys = 0;
    for (const QueryTile& tile : tiles) keys += count_keys(call, tile);
    const Index share = std::max(kLeastKeys, keys / kEnoughJobs);
    all.reserve(tiles.size());
    for (const QueryTile& tile : tiles) {
      const Index parts = count_keys(call, tile) / share;
      if (parts < 2) {
        all.push_back({tile, std::nullopt});
        continue;
      }
      split.push_back({tile, parts, partial_rows});
      for (Index part = 0; part < parts; ++part, partial_rows += tile.rows()) {
        all.push_back({part_of_keys(call, tile, part, parts), partial_rows});
      }
    }
  }

  std::vector<Job> all;
  std::vector<SplitTile> split;
  Index partial_rows = 0;
};

template <class T>
class Attender {
 public:
  Attender(const AttentionCall& call, const Algebra<T>& algebra, Arena<T>& arena)
      : call_(call),
        algebra_(algebra),
        softmax_(algebra.kernels().softmax),
        scorer_(call, algebra, arena),
        keys_(call, call.k, call.depth, algebra, arena),
        values_(call, call.v, call.value_depth, algebra, arena),
        outputs_(arena, call.value_depth),
        maxima_(arena.take(kMostTileRows)),
        totals_(arena.take(kMostTileRows)),
        factors_(arena.take(kMostTileRows)) {}

  void run(const QueryTile& tile, const Results<std::byte>& results) {
    if (attend(tile)) return deliver(tile, results);
    // A hidden value that is not finite met a weight of zero. One query alone never reads such.
    for (Index query = tile.queries.begin; query < tile.queries.end; ++query) {
      const QueryTile one =
          with_keys(call_, {tile.sequence, tile.heads, {query, query + 1}}, tile.keys);
      attend(one);
      deliver(one, results);
    }
  }

  // Part p of row r is row p × rows + r of `parts`.
  void merge(const SplitTile& split, const Strided<T>& parts, const Results<std::byte>& results) {
    const Index rows = split.whole.rows();
    const Index width = call_.value_depth;
    begin(rows, false);
    for (Index row = 0; row < rows; ++row) {
      const auto lse_of = [&](Index part) { return parts(part * rows + row, width); };
      for (Index part = 0; part < split.parts; ++part) {
        maxima_[row] = std::max(maxima_[row], lse_of(part));
      }
      for (Index part = 0; part < split.parts; ++part) {
        if (lse_of(part) == kHidden<T>) continue;
        const T weight = std::exp(lse_of(part) - maxima_[row]);
        totals_[row] += weight;
        algebra_.store().deliver(parts.at(part * rows + row, 0).source(),
                                 outputs().at(row, 0).target(), {1, width},
                                 {.alpha = weight, .beta = 1});
      }
    }
    deliver(split.whole, results);
  }

 private:
  [[nodiscard]] Strided<T> outputs() const { return outputs_.lying(is_across_); }

  void begin(Index rows, bool is_across) {
    is_across_ = is_across;
    std::fill_n(maxima_, kMostTileRows, kHidden<T>);
    std::fill_n(totals_, kMostTileRows, T{0});
    algebra_.clear(outputs(), {rows, call_.value_depth});
  }

  // Returns false if values that some of the queries do not see may have spoilt their results.
  bool attend(const QueryTile& tile) {
    const Index rows = tile.rows();
    begin(rows, 2 * rows > algebra_.lanes());
    scorer_.start(tile, is_across_);
    bool is_clean = true;
    for_each_chunk(call_, tile, [&](const Chunk& chunk) {
      const bool is_cut = scorer_.score(chunk, keys_.fetch(tile, chunk));
      absorb(rows, chunk.size);
      algebra_.multiply(scorer_.scores().source(), values_.fetch(tile, chunk), outputs(),
                        {rows, call_.value_depth}, chunk.size, true);
      // Such a value reaches every row, so the first tells.
      for (Index col = 0; is_cut && col < call_.value_depth; ++col) {
        is_clean &= std::isfinite(outputs()(0, col));
      }
    });
    return is_clean;
  }

  void absorb(Index rows, Index keys) {
    const Strided<T> scores = scorer_.scores();
    if (is_across_) {
      const Panel panel = algebra_.panel(scores, {rows, keys});
      softmax_.absorb_columns({panel.data, keys, bytes_at(maxima_), bytes_at(totals_),
                               bytes_at(factors_), panel.stride, panel.vectors});
    }
    for (Index row = 0; !is_across_ && row < rows; ++row) {
      softmax_.absorb_row({bytes_at(&scores(row, 0)), keys, bytes_at(maxima_ + row),
                           bytes_at(totals_ + row), bytes_at(factors_ + row)});
    }
    scale_outputs(rows);
  }

  void scale_outputs(Index rows) {
    if (is_across_) {
      return softmax_.scale_columns(algebra_.panel(outputs(), {rows, call_.value_depth}),
                                    bytes_at(factors_));
    }
    for (Index row = 0; row < rows; ++row) {
      if (factors_[row] == 0) {
        algebra_.clear(outputs().at(row, 0), {1, call_.value_depth});
      } else if (factors_[row] != 1) {
        algebra_.scale(&outputs()(row, 0), call_.value_depth, factors_[row]);
      }
    }
  }

  void deliver(const QueryTile& tile, const Results<std::byte>& results) {
    for (Index row = 0; row < kMostTileRows; ++row) {
      factors_[row] = totals_[row] == 0 ? 0 : 1 / totals_[row];
    }
    scale_outputs(tile.rows());
    for (Index row = 0; results.lse && row < tile.rows(); ++row) {
      maxima_[row] = totals_[row] == 0 ? kHidden<T> : maxima_[row] + std::log(totals_[row]);
    }
    const Index count = tile.queries.size();
    tile.for_each_head([&](Index head, Index row) {
      algebra_.store().copy(outputs().at(row, 0).source(),
                            results.out.at(tile.sequence, head, tile.queries.begin),
                            {count, call_.value_depth});
      if (!results.lse) return;
      algebra_.store().copy(Strided<T>{maxima_ + row, 1, 1}.source(),
                            results.lse->at(tile.sequence, head, tile.queries.begin), {count, 1});
    });
  }

  const AttentionCall& call_;
  const Algebra<T>& algebra_;
  const SoftmaxKernels& softmax_;
  Scorer<T> scorer_;
  KeyRows<T> keys_;
  KeyRows<T> values_;
  QueryMatrix<T> outputs_;
  T* maxima_;
  T* totals_;
  T* factors_;
  bool is_across_ = true;
};

// Results that take a tile's rows, and no others, to the rows of `part`.
template <class T>
Results<std::byte> results_in(const Strided<T>& part, const QueryTile& tile, Index width) {
  const auto heads = [&](Index col) {
    return Heads<std::byte>{part.at(0, col).target(), 0, tile.queries.size() * part.row_stride,
                            tile.heads.begin, tile.queries.begin};
  };
  return {heads(0), heads(width)};
}

template <class T>
void attend_in(const AttentionCall& call, const Results<std::byte>& results, const Target& target,
               const Context& context) {
  const std::vector<QueryTile> tiles = cut_queries(call);
  const Jobs jobs(call, tiles);
  const Algebra<T> algebra(target);
  const Team team(cycles_of(call, tiles, 2, target), target, context);
  const auto make = [&](Arena<T>& arena) { return Attender<T>(call, algebra, arena); };
  const Index pitch = Arena<T>::pitch(call.value_depth + 1);
  Demand demand = demand_of<T>(make);
  demand.once = jobs.partial_rows * pitch * Index{sizeof(T)};
  const Workspace workspace(demand, team.size(), 1, context);
  const Strided<T> parts{reinterpret_cast<T*>(workspace.of_run()), pitch, 1};

  share_out<T>(std::ssize(jobs.all), team, workspace, make, [&](Attender<T>& worker, Index item) {
    const auto& [tile, row] = jobs.all[item];
    worker.run(tile, row ? results_in(parts.at(*row, 0), tile, call.value_depth) : results);
  });
  share_out<T>(std::ssize(jobs.split), team, workspace, make, [&](Attender<T>& worker, Index item) {
    worker.merge(jobs.split[item], parts.at(jobs.split[item].first_row, 0), results);
  });
}

}  // namespace

void attend(const AttentionCall& call, const Results<std::byte>& results, const Target& target,
            const Context& context) {
  if (call.q.first.dtype == DType::float64)
    return attend_in<double>(call, results, target, context);
  attend_in<float>(call, results, target, context);
}

}  // namespace tilemul::cpu
