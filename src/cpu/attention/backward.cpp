// Attention's backward pass recomputes the scores once, and gets all three gradients from them. The
// gradients of the keys and values are sums over tiles. Each run of tiles keeps its own sums, and
// these are added in a fixed order.

#include <cmath>
#include <numeric>
#include <tuple>

#include "cpu/attention/scorer.hpp"
#include "matrix/support.hpp"
#include "partition/balance.hpp"

namespace tilemul::cpu {
namespace {

// The gradients of some keys and of their values.
template <class T>
struct KeySums {
  static Index size(const AttentionCall& call, Index count) {
    return count *
           (round_up(call.depth, Arena<T>::kLine) + round_up(call.value_depth, Arena<T>::kLine));
  }

  KeySums(const AttentionCall& call, T* memory, Range range)
      : keys(range),
        dk{memory, round_up(call.depth, Arena<T>::kLine), 1},
        dv{memory + range.size() * dk.row_stride, round_up(call.value_depth, Arena<T>::kLine), 1} {}

  Range keys;
  Strided<T> dk;
  Strided<T> dv;
};

// Consecutive tiles that share one key head of one sequence.
struct Run {
  std::span<const QueryTile> tiles;
  Range keys{};
  // Where the run's sums start in the workspace, if the head has several runs.
  Index offset = 0;
};

Range keys_of(std::span<const QueryTile> tiles) {
  Range all{kMaxSide, 0};
  for (const QueryTile& tile : tiles) {
    if (tile.keys.size() == 0) continue;
    all = {std::min(all.begin, tile.keys.begin), std::max(all.end, tile.keys.end)};
  }
  return all.size() > 0 ? all : Range{};
}

// Each run costs memory, so a head gets only enough runs to balance the threads.
Index runs_per_head(Index key_heads, int threads) {
  return std::min(threads / std::gcd<Index>(key_heads, threads),
                  ceil_div(Index{4} * threads, key_heads));
}

std::vector<Run> cut_runs(const HostCall& call, std::span<const QueryTile> tiles, Index parts) {
  std::vector<Run> runs;
  for (Index sequence = 0; sequence < std::ssize(call.sequences); ++sequence) {
    for (Index head = 0; head < call.key_heads; ++head) {
      std::vector<Index> weights;
      for (const QueryTile& tile : tiles) {
        if (tile.sequence != sequence || call.key_head_of(tile.heads.begin) != head) break;
        weights.push_back(1 + count_keys(call, tile));
      }
      const std::vector<Index> cuts = cut_into_runs(weights, parts);
      for (Index part = 0; part < parts; ++part) {
        const auto own = tiles.subspan(cuts[part], cuts[part + 1] - cuts[part]);
        runs.push_back({own, keys_of(own)});
      }
      tiles = tiles.subspan(weights.size());
    }
  }
  return runs;
}

template <class Engine>
class Differentiator {
 public:
  using T = typename Engine::Sum;

  Differentiator(const HostCall& call, const BackwardCall& backward, const Algebra<T>& algebra,
                 Arena<T>& arena, Index own_sums)
      : call_(call),
        backward_(backward),
        algebra_(algebra),
        scorer_(call, true, algebra, arena),
        by_values_(call, backward.incoming.out, call.v, call.value_depth, algebra, arena),
        to_dq_(call, call.k, call.depth, algebra, arena),
        to_dk_(call.q, call.depth, algebra, arena),
        to_dv_(backward.incoming.out, call.value_depth, algebra, arena),
        incoming_(QueryMatrix<T>(arena, call.value_depth).across()),
        outputs_(QueryMatrix<T>(arena, call.value_depth).across()),
        gradients_(QueryMatrix<T>(arena, kMostChunkKeys).across()),
        dq_(arena.take(kMostTileRows, call.depth)),
        shifts_(arena.take(kMostTileRows)),
        log_totals_(arena.take(kMostTileRows)),
        means_(arena.take(kMostTileRows)),
        own_sums_(arena.take(own_sums)) {}

  [[nodiscard]] T* own_sums() const { return own_sums_; }

  void run(const Run& run, const KeySums<T>& sums) {
    std::fill_n(sums.dk.data, KeySums<T>::size(call_, run.keys.size()), T{0});
    for (const QueryTile& tile : run.tiles) add_tile(tile, sums);
  }

  void add_to_bias(const QueryTile& tile, const Bias<std::byte>& dbias) {
    start(tile);
    for_each_chunk(call_, tile, [&](const Chunk& chunk) {
      differentiate(tile, chunk, false);
      for_each_bias(call_, dbias, tile, chunk, [&](Index row, const MatrixRef& to, Range columns) {
        algebra_.writer().deliver(gradients_.at(row, columns.begin).source(), to,
                                  {tile.queries.size(), columns.size()}, {.beta = 1});
      });
    });
  }

 private:
  using PerQuery = std::array<T, kMostTileRows>;

  void start(const QueryTile& tile) {
    const Index rows = tile.rows();
    scorer_.start(tile, false);
    by_values_.start(tile, true, 1);
    gather_queries(algebra_, backward_.incoming.out, tile, incoming_, call_.value_depth);
    gather_queries(algebra_, backward_.out, tile, outputs_, call_.value_depth);
    std::fill_n(shifts_, kMostTileRows, kHidden<T>);
    std::fill_n(log_totals_, kMostTileRows, T{0});
    std::fill_n(means_, kMostTileRows, T{0});
    const auto column = [&](const Heads<const std::byte>& from, T* to) {
      gather_queries(algebra_, from, tile, Strided<T>{to, 1, kMostTileRows}, 1);
    };
    column(backward_.lse, shifts_);
    for (Index col = 0; col < call_.value_depth; ++col) {
      const T* out = &outputs_(0, col);
      const T* incoming = &incoming_(0, col);
      for (Index row = 0; row < rows; ++row) means_[row] += out[row] * incoming[row];
    }
    if (std::any_of(shifts_, shifts_ + rows, is_coarse<T>)) refine(tile);
    if (!backward_.incoming.lse) return;
    // The log-sum-exp's gradient adds to each weight's gradient. Lowering their mean does the same.
    alignas(kCacheLine) PerQuery dlse;
    column(*backward_.incoming.lse, dlse.data());
    for (Index row = 0; row < rows; ++row) means_[row] -= dlse[row];
  }

  // Recomputes a maximum and a total for each log-sum-exp that is too large to be precise. It also
  // recomputes the mean: huge scores come from huge keys, which magnify the output's rounding.
  void refine(const QueryTile& tile) {
    const Index rows = tile.rows();
    alignas(kCacheLine) PerQuery maxima;
    alignas(kCacheLine) PerQuery totals{};
    alignas(kCacheLine) PerQuery factors;
    PerQuery sums{};
    maxima.fill(kHidden<T>);
    for_each_chunk(call_, tile, [&](const Chunk& chunk) {
      score(tile, chunk, false);
      scorer_.absorb(chunk, maxima.data(), totals.data(), factors.data());
      for (Index row = 0; row < rows; ++row) sums[row] *= factors[row];
      for (Index key = 0; key < chunk.size; ++key) {
        const T* weights = &scorer_.scores()(0, key);
        const T* gradients = &gradients_(0, key);
        for (Index row = 0; row < rows; ++row) {
          const T gradient = gradients[row];
          sums[row] += weights[row] * (weights[row] == 0 ? 0 : gradient);
        }
      }
    });
    for (Index row = 0; row < rows; ++row) {
      if (!is_coarse(shifts_[row])) continue;
      shifts_[row] = maxima[row];
      log_totals_[row] = std::log(totals[row]);
      if (std::isfinite(means_[row])) means_[row] = sums[row] / totals[row];
    }
  }

  // Leaves the scores in the scorer, and the gradients of the weights in `gradients_`.
  void score(const QueryTile& tile, const Chunk& chunk, bool is_careful) {
    scorer_.score(chunk, is_careful);
    by_values_.run(tile, chunk, gradients_);
    scorer_.drop(chunk, gradients_);
  }

  // Leaves the weights in the scorer, and the gradients of the scores in `gradients_`.
  void differentiate(const QueryTile& tile, const Chunk& chunk, bool is_careful) {
    score(tile, chunk, is_careful);
    algebra_.primitives().softmax.differentiate_columns(
        {algebra_.panel(scorer_.scores(), {tile.rows(), chunk.size}), bytes_at(gradients_.data),
         bytes_at(shifts_), bytes_at(log_totals_), bytes_at(means_)});
  }

  void add_to_dq(const QueryTile& tile, const Chunk& chunk, bool is_careful) {
    differentiate(tile, chunk, is_careful);
    scorer_.uncap(chunk, gradients_);
    to_dq_.add(tile, chunk, gradients_, scorer_.kept_scores(), dq_);
  }

  // dq and dk are summed unscaled, and get the scale when they are delivered.
  void add_tile(const QueryTile& tile, const KeySums<T>& sums) {
    const Index rows = tile.rows();
    start(tile);
    algebra_.clear(dq_, {rows, call_.depth});
    // Other tiles add to the keys' sums too, so those cannot be redone: check for NaN and ∞ first.
    const bool has_finite_queries = to_dk_.start(tile);
    const bool is_careful = !to_dv_.start(tile) || !has_finite_queries;
    for_each_chunk(call_, tile, [&](const Chunk& chunk) {
      add_to_dq(tile, chunk, is_careful);
      to_dk_.add(tile, chunk, gradients_, scorer_.kept_scores(), sums.dk, sums.keys.begin);
      scorer_.drop(chunk, scorer_.scores());
      to_dv_.add(tile, chunk, scorer_.scores(), scorer_.kept_scores(), sums.dv, sums.keys.begin);
    });
    // A hidden key that is not finite spoils only dq, which can be recomputed.
    if (!is_careful && !algebra_.is_finite(dq_, {rows, call_.depth})) {
      algebra_.clear(dq_, {rows, call_.depth});
      for_each_chunk(call_, tile, [&](const Chunk& chunk) { add_to_dq(tile, chunk, true); });
    }
    tile.for_each_head([&](Index head, Index row) {
      algebra_.writer().deliver(dq_.at(row, 0).source(),
                                backward_.dq.at(tile.sequence, head, tile.queries.begin),
                                {tile.queries.size(), call_.depth}, {.alpha = call_.scale});
    });
  }

  const HostCall& call_;
  const BackwardCall& backward_;
  const Algebra<T>& algebra_;
  Scorer<Engine> scorer_;
  typename Engine::Dots by_values_;
  typename Engine::Mixer to_dq_;
  typename Engine::Spreader to_dk_;
  typename Engine::Spreader to_dv_;
  Strided<T> incoming_;
  Strided<T> outputs_;
  Strided<T> gradients_;
  Strided<T> dq_;
  // The log-sum-exp is shifts_ + log_totals_.
  T* shifts_;
  T* log_totals_;
  T* means_;
  T* own_sums_;
};

template <class Engine>
class Backward {
 public:
  using T = typename Engine::Sum;

  Backward(const HostCall& call, const BackwardCall& backward, const Target& target,
           const Context& context)
      : call_(call),
        backward_(backward),
        context_(context),
        algebra_(target, Engine::kTakesPairs),
        tiles_(cut_queries(call)),
        team_(cycles_of(call, tiles_, 5, target), target, context) {}

  void run() {
    const Index key_heads = std::ssize(call_.sequences) * call_.key_heads;
    if (key_heads > 0) sum_keys(key_heads, runs_per_head(key_heads, team_.size()));
    if (!backward_.dbias) return;
    const Array sums = Array::zeros(kDTypeOf<T>, backward_.dbias->shape);
    if (backward_.dbias->shape.product() > 0) sum_bias(call_.like_bias(sums.view()));
    copy_blocks(sums.view(), *backward_.dbias);
  }

 private:
  void copy_blocks(const View& from, const View& to) const {
    const Dims blocks = from.shape.without_last(2);
    const auto block_of = [&](const View& values, Index number) {
      return last_two_axes(values).shifted(strided_offset(number, blocks, values.strides));
    };
    for (Index number = 0, count = blocks.product(); number < count; ++number) {
      algebra_.primitives().copy(block_of(from, number).as_const(), block_of(to, number),
                                 from.shape[-2], from.shape[-1]);
    }
  }

  void sum_keys(Index key_heads, Index parts) const {
    std::vector<Run> runs = cut_runs(call_, tiles_, parts);
    Index kept = 0;
    Index largest = 0;
    for (Run& run : runs) {
      const Index size = KeySums<T>::size(call_, run.keys.size());
      run.offset = kept;
      kept += parts > 1 ? size : 0;
      largest = std::max(largest, parts > 1 ? 0 : size);
    }
    const auto make = [&](Arena<T>& arena) {
      return Differentiator<Engine>(call_, backward_, algebra_, arena, largest);
    };
    WorkspaceLayout needed = workspace_layout_of<T>(make);
    needed.once = kept * Index{sizeof(T)};
    const Workspace workspace(needed, team_.size(), 1, context_);
    const auto kept_sums = [&](Index run) {
      return KeySums<T>(call_, reinterpret_cast<T*>(workspace.of_run()) + runs[run].offset,
                        runs[run].keys);
    };

    share_out<T>(std::ssize(runs), team_, workspace, make,
                 [&](Differentiator<Engine>& worker, Index run) {
                   if (parts > 1) return worker.run(runs[run], kept_sums(run));
                   const KeySums<T> sums(call_, worker.own_sums(), runs[run].keys);
                   worker.run(runs[run], sums);
                   deliver(run, {0, call_.keys}, 1, [&](Index /*part*/) { return sums; });
                 });
    if (parts == 1) return;
    team_.split(call_.keys, [&](int /*worker*/, Index begin, Index end) {
      for (Index head = 0; head < key_heads; ++head) {
        deliver(head, {begin, end}, parts,
                [&](Index part) { return kept_sums(head * parts + part); });
      }
    });
  }

  // Adds up the parts' sums, for one stretch of keys at a time that the same parts cover.
  template <class SumsOf>
  void deliver(Index key_head, Range keys, Index parts, const SumsOf& sums_of) const {
    const Index sequence = key_head / call_.key_heads;
    const Index head = key_head % call_.key_heads;

    while (keys.size() > 0) {
      const Index first = keys.begin;
      const auto holds = [&](Range own) { return own.begin <= first && first < own.end; };
      Index end = keys.end;
      Index count = 0;
      for (Index part = 0; part < parts; ++part) {
        const Range own = sums_of(part).keys;
        if (first < own.end) end = std::min(end, holds(own) ? own.end : own.begin);
        count += holds(own) ? 1 : 0;
      }
      const auto reduce = [&](Strided<T> KeySums<T>::*which, const Heads<std::byte>& to, Index cols,
                              double scale) {
        const auto source = [&](Index rank) {
          Index part = 0;
          while (!holds(sums_of(part).keys) || rank-- > 0) ++part;
          const KeySums<T> sums = sums_of(part);
          return (sums.*which).at(first - sums.keys.begin, 0).source();
        };
        algebra_.writer().reduce(count, source, to.at(sequence, head, first), {end - first, cols},
                                 {.alpha = scale});
      };
      reduce(&KeySums<T>::dk, backward_.dk, call_.depth, call_.scale);
      reduce(&KeySums<T>::dv, backward_.dv, call_.value_depth, 1);
      keys.begin = end;
    }
  }

  // Heads and sequences may share a bias, so its gradient takes a separate pass. One thread handles
  // all the tiles that add to a given block row of the bias.
  void sum_bias(const Bias<std::byte>& dbias) {
    std::erase_if(tiles_, [](const QueryTile& tile) { return tile.keys.size() == 0; });
    const bool by_sequence = dbias.blocks.sequence_stride != 0;
    const bool by_head =
        dbias.blocks.head_stride != 0 || (call_.grouping.by_head && !dbias.is_dense);
    // If the sequences' offsets differ, one row of a dense bias falls in different block rows.
    const bool by_row = by_sequence || !dbias.is_dense ||
                        std::ranges::all_of(call_.sequences, [&](const Sequence& each) {
                          return each.offset == call_.sequences[0].offset;
                        });
    const auto place = [&](const QueryTile& tile) {
      const Index position = call_.sequences[tile.sequence].offset + tile.queries.begin;
      return std::tuple(by_sequence ? tile.sequence : 0, by_head ? tile.heads.begin : 0,
                        by_row ? position / call_.pattern.value().block().rows : 0);
    };
    std::ranges::stable_sort(tiles_, {}, place);
    std::vector<Index> starts{0};
    for (Index i = 1; i <= std::ssize(tiles_); ++i) {
      if (i == std::ssize(tiles_) || place(tiles_[i]) != place(tiles_[i - 1])) starts.push_back(i);
    }
    const auto make = [&](Arena<T>& arena) {
      return Differentiator<Engine>(call_, backward_, algebra_, arena, 0);
    };
    const Workspace workspace(workspace_layout_of<T>(make), team_.size(), 1, context_);
    share_out<T>(std::ssize(starts) - 1, team_, workspace, make,
                 [&](Differentiator<Engine>& worker, Index row) {
                   for (Index i = starts[row]; i < starts[row + 1]; ++i)
                     worker.add_to_bias(tiles_[i], dbias);
                 });
  }

  const HostCall& call_;
  const BackwardCall& backward_;
  const Context& context_;
  const Algebra<T> algebra_;
  std::vector<QueryTile> tiles_;
  const Team team_;
};

}  // namespace

void attend_backward(const AttentionCall& call, const BackwardCall& backward, const Target& target,
                     const Context& context) {
  const bool may_round = backward.out.first.dtype == DType::bfloat16 &&
                         backward.incoming.out.first.dtype == DType::bfloat16;
  with_engine(call, may_round, target, [&]<class Engine>(Engine) {
    Backward<Engine>(HostCall(call), backward, target, context).run();
  });
}

}  // namespace tilemul::cpu
