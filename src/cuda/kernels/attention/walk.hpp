#pragma once

// Scores a tile against a list of others, a chunk at a time, and passes each chunk's scores to a
// callback. The next chunk is copied meanwhile. Rows wider than a slab take a turn for each slab.

#include "cuda/kernels/attention/careful.hpp"
#include "cuda/kernels/attention/tile.hpp"

namespace tilemul::cuda {

template <class Engine, Pass kPass>
class Walk {
 public:
  using Sum = typename Engine::Sum;
  using Staged = typename Engine::Staged;
  using Scores = Strip<Sum, Engine::kOthers>;
  using Sums = Strip<Sum, Engine::kSlab>;
  using Statistics = std::array<Sum, kStatistics>;

  struct Other {
    /// Negative past the end of the list.
    int token;
    int block;
    int col;
    /// A bit for each own token of the tile, set where the block's mask hides the pair.
    std::array<std::uint32_t, 2> hidden;
    /// The token's hash, for dropout.
    std::uint32_t code;
    /// Set only where the others are queries.
    Statistics statistics;
  };
  using Others = std::array<Other, Engine::kOthers>;

  struct Chunk {
    const Others& others;
    /// Scaled, with the bias, and −∞ where hidden.
    Scores& scores;
    /// In the backward passes, dout·v after dropout. Passes that sum gradients subtract the mean
    /// and multiply by the soft cap's derivative, so that only the weight is left to multiply by.
    Scores& slopes;
    /// The tile's slab of the others' rows.
    Staged* first;
    Staged* second;
    /// In a careful walk, a bit for each of the lane's scores that is −∞.
    std::uint32_t hidden;
  };

 private:
  using Layout = typename Engine::Layout;
  static constexpr int kSlab = Engine::kSlab;
  static constexpr int kOwnRows = kMostAttentionWarps * kTensorSide;
  static constexpr bool kIsBackward = kPass != Pass::forward;
  static constexpr bool kSumsGradients = kIsBackward && kPass != Pass::refine;
  template <int kRows>
  using Slab = Pack<Staged, kRows * Layout::kPitch>;

  struct Shared {
    std::array<std::array<Slab<Engine::kOthers>, 2>, 2> chunks;
    std::array<Slab<kOwnRows>, kIsBackward ? 2 : 1> own;
    // For the current chunk, the one being copied, and the one after that.
    std::array<Others, 3> others;
  };
  using Finished = std::array<Pack<Sum, kSlab + 4>, kOwnRows>;

 public:
  static constexpr int kSharedBytes = sizeof(TilePlace) + greater(sizeof(Shared), sizeof(Finished));

  /// A careful walk is slower, but keeps a hidden NaN or ∞ out of its sums.
  TILEMUL_DEVICE Walk(const OwnTile& tile, bool is_careful)
      : tile_(tile), args_(tile.args), is_careful_(is_careful) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if (!tile.is_present(row(which))) continue;
      if constexpr (kPass == Pass::by_queries) {
        statistics_[which] =
            *reinterpret_cast<const Statistics*>(tile.row_in(args_.statistics, row(which)).data);
      }
      const Index position = tile.position_of(row(which));
      const Range reach = tile.reach_of({position, position + 1});
      if (reach.size() == 0) continue;
      visible_[which] = {static_cast<int>(reach.begin - tile.at.others_offset),
                         static_cast<int>(reach.end - tile.at.others_offset)};
    }
  }

  /// One of this lane's two rows of the tile.
  static TILEMUL_DEVICE int row(int which) {
    return warp_index() * kTensorSide + row_in_strip(which);
  }

  /// The statistics of row(which). Only the pass by queries loads them.
  [[nodiscard]] TILEMUL_DEVICE const Statistics& statistics(int which) const {
    return statistics_[which];
  }

  /// Calls step(chunk) for each chunk of `list`. `head` is the head of the others.
  template <class Step>
  TILEMUL_DEVICE void run(Index head, Range list, const Step& step) const {
    if (list.size() == 0) return;
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory() + sizeof(TilePlace));
    const auto chunks = static_cast<int>(ceil_div(list.size(), Engine::kOthers));
    const Index widest = kIsBackward ? greater(args_.own.first.width, args_.own.second.width)
                                     : args_.own.first.width;
    const auto slabs = static_cast<int>(greater<Index>(ceil_div(widest, kSlab), 1));
    // All passes sum the slabs in the same order, since they must agree on the last bit of a huge
    // score. A backward pass may then need an extra turn, to fetch the slab for its own results.
    const int turns = slabs + (kIsBackward && tile_.at.slab + 1 < slabs ? 1 : 0);
    const auto slab_of = [&](int turn) { return turn < slabs ? turn : tile_.at.slab; };
    const auto fetch_others = [&](int chunk, int turn, int buffer) {
      const Others& others = shared.others[chunk % 3];
      const auto token_of = [&](int other) { return Token{0, others[other].token}; };
      fetch(shared.chunks[buffer][0].data(), Engine::kOthers, args_.others.first, head,
            slab_of(turn), token_of);
      if (!kIsBackward && turn + 1 < turns) return;
      fetch(shared.chunks[buffer][1].data(), Engine::kOthers, args_.others.second, head,
            kIsBackward ? slab_of(turn) : tile_.at.slab, token_of);
    };

    barrier();
    look_up(shared.others[0], head, list, 0);
    look_up(shared.others[1], head, list, 1);
    barrier();
    fetch_others(0, 0, 0);
    int buffer = 0;
    for (int chunk = 0; chunk < chunks; ++chunk) {
      Scores scores{};
      Scores slopes{};
      for (int turn = 0; turn < turns; ++turn, buffer ^= 1) {
        if (turns > 1) barrier();
        if (turn < slabs && (slabs > 1 || chunk == 0)) fetch_own(shared, turn);
        commit_copies();
        wait_for_copies<0>();
        barrier();
        const bool is_last = turn + 1 == turns;
        if (!is_last || chunk + 1 < chunks)
          fetch_others(chunk + (is_last ? 1 : 0), is_last ? 0 : turn + 1, buffer ^ 1);
        if (turn == 0 && chunk + 2 < chunks)
          look_up(shared.others[(chunk + 2) % 3], head, list, chunk + 2);
        if (turn == slabs) continue;
        const unsigned strip = Layout::position(warp_index() * kTensorSide, 0);
        Engine::score(scores, &shared.own[0][strip], shared.chunks[buffer][0].data(),
                      width_of(args_.own.first, turn));
        if constexpr (kIsBackward) {
          Engine::score(slopes, &shared.own[1][strip], shared.chunks[buffer][1].data(),
                        width_of(args_.own.second, turn));
        }
      }
      const Others& others = shared.others[chunk % 3];
      adjust(scores, slopes, others, head);
      step(Chunk{others, scores, slopes, shared.chunks[buffer ^ 1][0].data(),
                 shared.chunks[buffer ^ 1][1].data(), is_careful_ ? hidden_in(scores) : 0});
    }
  }

  /// sums += weights·others, where the weights came from the chunk's scores.
  TILEMUL_DEVICE void mix(Sums& sums, const Chunk& chunk, Scores& weights, Staged* others) const {
    if (is_careful_) take_out_non_finite<Engine>(sums, weights, chunk.hidden, others);
    Engine::mix(sums, weights, others);
  }

  /// Applies any dropout to weights, or to their gradients.
  TILEMUL_DEVICE void drop(Scores& strip, const Others& others) const {
    if (!args_.dropout.is_on()) return;
    const auto own_code = [&](int which) {
      return code_of(kPass != Pass::by_keys, tile_.head_of(row(which)),
                     tile_.position_of(row(which)) - tile_.at.own_offset);
    };
    const std::array<std::uint32_t, 2> codes{own_code(0), own_code(1)};
    const auto factor = static_cast<Sum>(args_.dropout.factor);
    for_each_in(strip, [&](int which, int number, Sum& element) {
      element *=
          scrambled(codes[which] ^ others[number].code) >= args_.dropout.threshold ? factor : 0;
    });
  }

  /// Calls body(score, its element of the bias or of dbias) for each score within the window.
  template <class Element, class Byte, class Body>
  TILEMUL_DEVICE void for_each_bias(const Bias<Byte>& bias, Index head, const Others& others,
                                    Scores& scores, const Body& body) const {
    const Index top =
        bias.is_dense ? tile_.at.own_offset : tile_.at.block_row * args_.block_rows.block.rows;
    const auto corner = [&](int which) {
      return bias.blocks.at(tile_.at.sequence,
                            kPass == Pass::by_keys ? head : tile_.head_of(row(which)),
                            tile_.position_of(row(which)) - top);
    };
    const std::array<Byte*, 2> rows{corner(0).data, corner(1).data};
    for_each_in(scores, [&](int which, int number, Sum& score) {
      const Other& other = others[number];
      if (!visible_[which].holds(other.token)) return;
      body(score,
           reinterpret_cast<Element*>(rows[which])[other.block * bias.block_stride +
                                                   (bias.is_dense ? other.token : other.col) *
                                                       bias.blocks.first.col_stride]);
    });
  }

  /// Stores sums × factors. They pass through shared memory, so that the stores fill whole sectors.
  TILEMUL_DEVICE void deliver(const Sums& sums, std::array<Sum, 2> factors,
                              const Heads<std::byte>& to, Index width) const {
    Finished& finished = *reinterpret_cast<Finished*>(shared_memory() + sizeof(TilePlace));
    barrier();
    for_each_in(sums, [&](int which, int col, Sum sum) {
      finished[row(which)][col] = sum * factors[which];
    });
    barrier();
    constexpr int kLanes = kSlab / kChunk;
    const int col = thread_index() % kLanes * kChunk;
    const Index first = Index{tile_.at.slab} * kSlab + col;
#pragma unroll 1
    for (int at = thread_index() / kLanes; at < tile_.rows() && first < width;
         at += thread_count() / kLanes) {
      store_run(tile_.row_in(to, at).shifted(tile_.at.part * args_.part_stride).at(0, first),
                load_pack<kChunk>(&finished[at][col]), {0, bounded(width - first, kChunk)});
    }
  }

 private:
  struct Token {
    /// Counted from the tile's first head.
    int head;
    /// Negative for a row of zeros.
    int number;
  };

  static TILEMUL_DEVICE int width_of(const TokenRows& rows, int slab) {
    return bounded(rows.width - Index{slab} * kSlab, kSlab);
  }

  template <class TokenOf>
  TILEMUL_DEVICE void fetch(Staged* slab, unsigned rows, const TokenRows& from, Index head,
                            int number, const TokenOf& token_of) const {
    const int width = width_of(from, number);
    const Index corner =
        tile_.at.sequence * from.heads.sequence_stride + head * from.heads.head_stride;
    const auto thread = static_cast<unsigned>(thread_index());
    const auto threads = static_cast<unsigned>(thread_count());
    if (from.is_aligned) {
      constexpr unsigned kPacked = 16 / sizeof(Staged);
      constexpr unsigned kLanes = kSlab / kPacked;
      const auto col = static_cast<int>(thread % kLanes * kPacked);
      const Staged* first =
          reinterpret_cast<const Staged*>(from.heads.first.data) + corner + number * kSlab + col;
      const auto row_bytes = static_cast<int>(from.heads.first.row_stride * sizeof(Staged));
#pragma unroll 1
      for (unsigned at = thread / kLanes; at < rows; at += threads / kLanes) {
        const Token token = token_of(at);
        copy_or_clear<16>(
            slab + Layout::position(at, col),
            reinterpret_cast<const std::byte*>(first + token.head * from.heads.head_stride) +
                Index{token.number} * row_bytes,
            token.number >= 0 && col < width);
      }
      return;
    }
#pragma unroll 1
    for (unsigned element = thread; element < rows * kSlab; element += threads) {
      const Token token = token_of(element / kSlab);
      const auto col = static_cast<int>(element % kSlab);
      const ConstMatrixRef source =
          from.heads.first.shifted(corner + token.head * from.heads.head_stride)
              .at(token.number, number * kSlab + col);
      slab[Layout::position(element / kSlab, col)] =
          cast<Staged>(token.number >= 0 && col < width ? load<Sum>(source) : Sum{0});
    }
  }

  TILEMUL_DEVICE void fetch_own(Shared& shared, int slab) const {
    const auto token_of = [&](int at) {
      return Token{static_cast<int>(tile_.head_of(at) - tile_.at.head),
                   tile_.is_present(at)
                       ? static_cast<int>(tile_.position_of(at) - tile_.at.own_offset)
                       : -1};
    };
#pragma unroll 1
    for (int which = 0; which < (kIsBackward ? 2 : 1); ++which) {
      fetch(shared.own[which].data(), thread_count() / kWarp * kTensorSide,
            which == 0 ? args_.own.first : args_.own.second, tile_.at.head, slab, token_of);
    }
  }

  [[nodiscard]] TILEMUL_DEVICE std::array<std::uint32_t, 2> hidden_from(const Other& other) const {
    const BlockRowList& list = args_.block_rows;
    const BlockMask mask = list.masks[other.block];
    if (mask.is_whole()) return {};
    const Index top = tile_.at.positions.begin - tile_.at.block_row * list.block.rows;
    Word bits = 0;
#pragma unroll 1
    for (int token = 0; token < tile_.at.positions.size(); ++token)
      bits |= Word{!mask.has(list.element(top + token, other.col))} << token;
    return {static_cast<std::uint32_t>(bits), static_cast<std::uint32_t>(bits >> 32)};
  }

  TILEMUL_DEVICE void look_up(Others& others, Index head, Range list, int chunk) const {
#pragma unroll 1
    for (int number = thread_index(); number < Engine::kOthers; number += thread_count()) {
      Other other{.token = -1, .block = 0, .col = 0, .hidden = {}, .code = 0, .statistics = {}};
      Index position = list.begin + Index{chunk} * Engine::kOthers + number;
      if (position < list.end) {
        if (args_.block_rows.starts != nullptr) {
          const Entry entry = args_.block_rows.entries[position / args_.block_rows.block.cols];
          other.block = entry.block;
          other.col = static_cast<int>(position % args_.block_rows.block.cols);
          position =
              tile_.at.others_origin + entry.column * args_.block_rows.block.cols + other.col;
          other.hidden = hidden_from(other);
        }
        const Index token = position - tile_.at.others_offset;
        other.token = static_cast<int>(token);
        if (args_.dropout.is_on()) other.code = code_of(kPass == Pass::by_keys, head, token);
        if constexpr (kPass == Pass::by_keys) {
          other.statistics = *reinterpret_cast<const Statistics*>(
              args_.statistics.at(tile_.at.sequence, head, token).data);
        }
      }
      others[number] = other;
    }
  }

  [[nodiscard]] TILEMUL_DEVICE std::uint32_t code_of(bool is_query, Index head, Index token) const {
    if (!is_query) return args_.dropout.code_of_key(token);
    return Dropout::code_of_query(args_.dropout.code_of_head(tile_.at.sequence, head), token);
  }

  TILEMUL_DEVICE void cap(Scores& scores, Scores& slopes) const {
    const auto limit = static_cast<Sum>(args_.softcap);
    const Sum inverse = 1 / limit;
    for_each_pair(scores, slopes, [&](int, int, Sum& score, Sum& slope) {
      const Sum tangent = std::tanh(score * inverse);
      score = rounded_product(tangent, limit);
      if (kSumsGradients && !args_.stops_at_cap) slope *= 1 - tangent * tangent;
    });
  }

  TILEMUL_DEVICE void adjust(Scores& scores, Scores& slopes, const Others& others,
                             Index head) const {
    const auto scale = static_cast<Sum>(args_.scale);
    for_each_in(scores, [&](int, int, Sum& score) { score = rounded_product(score, scale); });
    if constexpr (kIsBackward) drop(slopes, others);
    if constexpr (kSumsGradients) {
      for_each_in(slopes, [&](int which, int number, Sum& slope) {
        slope -=
            kPass == Pass::by_keys ? others[number].statistics[kMean] : statistics_[which][kMean];
      });
    }
    if (args_.softcap != 0) cap(scores, slopes);
    if (args_.bias.blocks.first.data != nullptr) {
      with_type(args_.bias.blocks.first.dtype, [&]<class T>(T) {
        for_each_bias<const T>(args_.bias, head, others, scores, [](Sum& score, T term) {
          Sum bias = cast<Sum>(term);
          if constexpr (sizeof(T) > sizeof(Sum)) bias = narrowed_bias<Sum>(term);
          score = bias == -kInfinity<Sum> ? bias : score + bias;
        });
      });
    }
    if (!args_.block_rows.masks.empty()) {
      const auto token_of = [&](int which) {
        return static_cast<unsigned>(tile_.position_of(row(which)) - tile_.at.positions.begin);
      };
      const std::array<unsigned, 2> tokens{token_of(0), token_of(1)};
      for_each_in(scores, [&](int which, int number, Sum& score) {
        const std::uint32_t word = others[number].hidden[tokens[which] / 32];
        score = (word >> tokens[which] % 32 & 1) != 0 ? -kInfinity<Sum> : score;
      });
    }
    // The others ascend, so for most chunks a test of the first and the last is enough.
    const auto sees_all = [&](int which) {
      return visible_[which].holds(others.front().token) &&
             visible_[which].holds(others.back().token);
    };
    if (sees_all(0) && sees_all(1)) return;
    for_each_in(scores, [&](int which, int number, Sum& score) {
      score = visible_[which].holds(others[number].token) ? score : -kInfinity<Sum>;
    });
  }

  const OwnTile& tile_;
  const AttentionArgs& args_;
  bool is_careful_;
  // The tokens that each of the lane's rows may see.
  std::array<Extent, 2> visible_{};
  std::array<Statistics, 2> statistics_{};
};

}  // namespace tilemul::cuda
