#include <cmath>
#include <utility>

#include "cpu/attention/scorer.hpp"

namespace tilemul::cpu {
namespace {

// A tile with many keys is computed in parts, which are then merged. For each row of the tile, a
// part stores the outputs, the maximum and the total. It does not store a log-sum-exp, in which a
// large maximum would round the total away.
struct SplitTile {
  QueryTile whole;
  Index parts;
  Index first_row;
};

struct WorkItem {
  QueryTile tile;
  // Where this part's rows start among the partial results. Empty if the tile is not split.
  std::optional<Index> first_row;
};

// The cuts depend only on the problem, so any number of threads gives the same bits.
struct WorkItems {
  WorkItems(const HostCall& call, std::span<const QueryTile> tiles) {
    constexpr Index kEnoughItems = 128;
    constexpr Index kLeastKeys = 1024;
    Index keys = 0;
    for (const QueryTile& tile : tiles) keys += count_keys(call, tile);
    const Index share = std::max(kLeastKeys, keys / kEnoughItems);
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

  std::vector<WorkItem> all;
  std::vector<SplitTile> split;
  Index partial_rows = 0;
};

template <class Engine>
class Attender {
 public:
  using T = typename Engine::Sum;

  Attender(const HostCall& call, const Algebra<T>& algebra, Arena<T>& arena)
      : call_(call),
        algebra_(algebra),
        scorer_(call, false, algebra, arena),
        mixer_(call, call.v, call.value_depth, algebra, arena),
        outputs_(arena.take(kMostTileRows, call.value_depth)),
        maxima_(arena.take(kMostTileRows)),
        totals_(arena.take(kMostTileRows)),
        factors_(arena.take(kMostTileRows)) {}

  void run(const QueryTile& tile, const Results<std::byte>& results) {
    attend(tile);
    deliver(tile, results);
  }

  void run_part(const QueryTile& tile, const Strided<T>& part) {
    const Index width = call_.value_depth;
    attend(tile);
    normalise(tile.rows());
    algebra_.writer().copy(outputs_.source(), part.target(), {tile.rows(), width});
    for (Index row = 0; row < tile.rows(); ++row) {
      part(row, width) = maxima_[row];
      part(row, width + 1) = totals_[row];
    }
  }

  // Part p of row r is row p × rows + r of `parts`.
  void merge(const SplitTile& split, const Strided<T>& parts, const Results<std::byte>& results) {
    const Index rows = split.whole.rows();
    const Index width = call_.value_depth;
    begin(rows);
    for (Index row = 0; row < rows; ++row) {
      for (Index part = 0; part < split.parts; ++part) {
        maxima_[row] = std::max(maxima_[row], parts(part * rows + row, width));
      }
      const T shift = maxima_[row] == kHidden<T> ? 0 : maxima_[row];
      for (Index part = 0; part < split.parts; ++part) {
        const T weight =
            parts(part * rows + row, width + 1) * std::exp(parts(part * rows + row, width) - shift);
        totals_[row] += weight;
        algebra_.writer().deliver(parts.at(part * rows + row, 0).source(),
                                  outputs_.at(row, 0).target(), {1, width},
                                  {.alpha = weight, .beta = 1});
      }
    }
    deliver(split.whole, results);
  }

 private:
  void begin(Index rows) const {
    std::fill_n(maxima_, kMostTileRows, kHidden<T>);
    std::fill_n(totals_, kMostTileRows, T{0});
    algebra_.clear(outputs_, {rows, call_.value_depth});
  }

  // A hidden NaN or ∞ spoils the sums despite its weight of zero. That is rare, so the slower sum
  // that skips hidden terms runs only if the first is not finite.
  void attend(const QueryTile& tile) {
    scorer_.start(tile, true);
    sum_values(tile, false);
    if (!algebra_.is_finite(outputs_, {tile.rows(), call_.value_depth})) sum_values(tile, true);
    const auto scale = static_cast<T>(scorer_.pending_scale());
    for (Index row = 0; row < tile.rows(); ++row) maxima_[row] *= scale;
  }

  void sum_values(const QueryTile& tile, bool is_careful) {
    begin(tile.rows());
    bool is_first = true;
    for_each_chunk(call_, tile, [&](const Chunk& chunk) {
      scorer_.score(chunk, is_careful);
      scorer_.absorb(chunk, maxima_, totals_, factors_);
      if (!std::exchange(is_first, false)) scale_outputs(tile.rows());
      scorer_.drop(chunk, scorer_.scores());
      mixer_.add(tile, chunk, scorer_.scores(), scorer_.kept_scores(), outputs_);
    });
  }

  void scale_outputs(Index rows) const {
    algebra_.primitives().softmax.scale_rows(algebra_.panel(outputs_, {rows, call_.value_depth}),
                                             bytes_at(factors_));
  }

  void normalise(Index rows) {
    for (Index row = 0; row < kMostTileRows; ++row) {
      factors_[row] = totals_[row] == 0 ? 0 : 1 / totals_[row];
    }
    scale_outputs(rows);
  }

  void deliver(const QueryTile& tile, const Results<std::byte>& results) {
    normalise(tile.rows());
    for (Index row = 0; results.lse && row < tile.rows(); ++row) {
      maxima_[row] = totals_[row] == 0 ? kHidden<T> : maxima_[row] + std::log(totals_[row]);
    }
    const Index count = tile.queries.size();
    tile.for_each_head([&](Index head, Index row) {
      algebra_.writer().copy(outputs_.at(row, 0).source(),
                             results.out.at(tile.sequence, head, tile.queries.begin),
                             {count, call_.value_depth});
      if (!results.lse) return;
      algebra_.writer().copy(Strided<T>{maxima_ + row, 1, 1}.source(),
                             results.lse->at(tile.sequence, head, tile.queries.begin), {count, 1});
    });
  }

  const HostCall& call_;
  const Algebra<T>& algebra_;
  Scorer<Engine> scorer_;
  typename Engine::Mixer mixer_;
  Strided<T> outputs_;
  T* maxima_;
  T* totals_;
  T* factors_;
};

template <class Engine>
void attend_with(const HostCall& call, const Results<std::byte>& results, const Target& target,
                 const Context& context) {
  using T = typename Engine::Sum;
  const std::vector<QueryTile> tiles = cut_queries(call);
  const WorkItems items(call, tiles);
  const Algebra<T> algebra(target, Engine::kTakesPairs);
  const Team team(cycles_of(call, tiles, 2, target), target, context);
  const auto make = [&](Arena<T>& arena) { return Attender<Engine>(call, algebra, arena); };
  const Index pitch = Arena<T>::pitch(call.value_depth + 2);
  WorkspaceLayout needed = workspace_layout_of<T>(make);
  needed.once = items.partial_rows * pitch * Index{sizeof(T)};
  const Workspace workspace(needed, team.size(), 1, context);
  const Strided<T> parts{reinterpret_cast<T*>(workspace.of_run()), pitch, 1};

  share_out<T>(std::ssize(items.all), team, workspace, make,
               [&](Attender<Engine>& worker, Index item) {
                 const auto& [tile, row] = items.all[item];
                 if (row) return worker.run_part(tile, parts.at(*row, 0));
                 worker.run(tile, results);
               });
  share_out<T>(std::ssize(items.split), team, workspace, make,
               [&](Attender<Engine>& worker, Index item) {
                 worker.merge(items.split[item], parts.at(items.split[item].first_row, 0), results);
               });
}

}  // namespace

void attend(const AttentionCall& call, const Results<std::byte>& results, const Target& target,
            const Context& context) {
  with_engine(call, results.out.first.dtype == DType::bfloat16, target, [&]<class Engine>(Engine) {
    attend_with<Engine>(HostCall(call), results, target, context);
  });
}

}  // namespace tilemul::cpu
