#pragma once

// The engine (see float_engine.hpp) that uses the CPU's bfloat16 dot products. It multiplies the
// operands unconverted and sums in float32. Weights are rounded to bfloat16, as on a GPU.

#include "cpu/attention/scratch.hpp"

namespace tilemul::cpu {

struct PairEngine {
  using Sum = float;
  using Matrix = Strided<float>;
  /// Lanes always run across the queries. The queries are not scaled, since that would round them.
  static constexpr bool kTakesPairs = true;

  /// The rows of a chunk's keys or values.
  class Rows {
   public:
    Rows(const AttentionCall& call, const Heads<const std::byte>& source, Index depth,
         const Algebra<float>& algebra, Arena<float>& arena);

    [[nodiscard]] ConstMatrixRef of_head(const QueryTile& tile) const;
    /// Contiguous rows of pairs, padded with zeros in both directions.
    [[nodiscard]] ConstMatrixRef copied(const QueryTile& tile, const Chunk& chunk) const;
    [[nodiscard]] Index depth() const { return depth_; }

   private:
    const AttentionCall& call_;
    const Heads<const std::byte>& source_;
    Index depth_;
    const Algebra<float>& algebra_;
    Matrix copy_;
  };

  class Dots {
   public:
    Dots(const AttentionCall& call, const Heads<const std::byte>& own,
         const Heads<const std::byte>& others, Index depth, const Algebra<float>& algebra,
         Arena<float>& arena);
    Dots(const Dots&) = delete;
    Dots& operator=(const Dots&) = delete;
    ~Dots();

    void start(const QueryTile& tile, bool is_across, double factor) const;
    void run(const QueryTile& tile, const Chunk& chunk, const Matrix& out) const;

   private:
    const Heads<const std::byte>& own_;
    const Algebra<float>& algebra_;
    Matrix queries_;
    Rows keys_;
  };

  class Mixer {
   public:
    Mixer(const AttentionCall& call, const Heads<const std::byte>& others, Index width,
          const Algebra<float>& algebra, Arena<float>& arena);

    /// `out` must have room for its rows rounded up to whole registers.
    void add(const QueryTile& tile, const Chunk& chunk, const Matrix& weights, const float* scores,
             const Matrix& out) const;

   private:
    const Algebra<float>& algebra_;
    Rows values_;
    Matrix joined_;
    Matrix rounded_;
  };

  class Spreader {
   public:
    Spreader(const Heads<const std::byte>& own, Index width, const Algebra<float>& algebra,
             Arena<float>& arena);

    [[nodiscard]] bool start(const QueryTile& tile) const;
    void add(const QueryTile& tile, const Chunk& chunk, const Matrix& weights, const float* scores,
             const Matrix& sums, Index first_key) const;

   private:
    void join(Index rows) const;

    const Heads<const std::byte>& own_;
    Index width_;
    const Algebra<float>& algebra_;
    Matrix rows_;
    Matrix joined_;
    Matrix rounded_;
    Matrix products_;
  };
};

}  // namespace tilemul::cpu
