#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tilemul/block_matrix.hpp"
#include "tilemul/exchange.hpp"
#include "tilemul/partition.hpp"
#include "tilemul/run.hpp"

namespace tilemul {

struct ScatterOptions {
  /// The rank that has the matrix, whole operands and whole results.
  int root = 0;
  /// Called on the root alone.
  Partitioner partitioner{};
  double tolerance = 0.05;
  std::uint64_t seed = 0;
  /// On this rank. By default OpenMP's number.
  std::optional<int> threads{};
};

/// One rank's vertices of a hypergraph that no rank holds whole. All nets weigh the same.
struct HypergraphShare {
  /// Numbers in the whole, as are those of the nets.
  std::vector<std::int32_t> vertices{};
  std::vector<Index> weights{};
  /// Vertex i of this share is in nets[starts[i]] up to nets[starts[i + 1]].
  std::vector<Index> starts{0};
  std::vector<std::int32_t> nets{};
};

/// Called on all ranks together: the new rank of each vertex of this rank's share. If it
/// communicates, it must first make its checks under agree().
using Repartitioner =
    std::function<std::vector<int>(const HypergraphShare& share, Exchange& exchange)>;

struct LocalOptions {
  /// Which block rows of the whole matrix these are, ascending. By default the ranks' rows follow
  /// one another.
  std::optional<std::vector<Index>> block_rows{};
  /// The block columns whose rows of an operand this rank will hold, ascending. By default they
  /// follow the rows.
  std::optional<std::vector<Index>> block_cols{};
  /// Moves the rows to other ranks.
  Repartitioner repartitioner{};
  /// The rank that has whole operands and results, for those who use them.
  int root = 0;
  std::optional<int> threads{};
};

/// One product, as each rank sees it.
struct DistributedReport {
  struct Rank {
    /// Its rows of the result, and of the operand.
    Index rows = 0;
    Index columns = 0;
    Index blocks = 0;
    /// Stored elements × size.
    Index work = 0;
    /// Ranks that it sends to or receives from.
    Index neighbours = 0;
    Index bytes_sent = 0;
    Index bytes_received = 0;

    friend bool operator==(const Rank&, const Rank&) = default;
  };

  Index size = 0;
  /// The most work on a rank ÷ the mean; 1 without work.
  double imbalance = 1;
  /// The sum of `bytes_sent`.
  Index exchange_bytes = 0;
  std::vector<Rank> per_rank{};

  friend bool operator==(const DistributedReport&, const DistributedReport&) = default;
};

/// A matrix whose block rows are spread over the ranks of an exchange: a cheap handle.
///
/// Each rank holds some rows of an operand and of a result, in ascending order. In a square matrix
/// they are the same rows, so a result is the next operand. Operands are [rows, size] or vectors,
/// on the host, with any strides.
///
/// All ranks must make the *collective* calls in the same order. Bad input on one of them is then
/// an error on all, which names the rank; no output has been touched, and the matrix stays usable.
class DistributedMatrix {
 public:
  /// Collective. Only the root's `whole` is read.
  static DistributedMatrix scatter(const std::optional<BlockMatrix>& whole,
                                   std::shared_ptr<Exchange> exchange,
                                   const ScatterOptions& options = {});
  /// Collective. `local` has this rank's rows, which may be none, and all columns.
  static DistributedMatrix from_local(const BlockMatrix& local, std::shared_ptr<Exchange> exchange,
                                      const LocalOptions& options = {});

  /// These are swapped if the matrix is transposed.
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] Shape local_shape() const;
  /// The rows of a result, and of an operand, that this rank holds.
  [[nodiscard]] std::vector<Index> rows() const;
  [[nodiscard]] std::vector<Index> columns() const;

  [[nodiscard]] DType dtype() const { return values_.dtype; }
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  [[nodiscard]] int root() const;
  [[nodiscard]] Exchange& exchange() const;
  /// A flag on the same set-up and values.
  [[nodiscard]] DistributedMatrix transposed() const;

  /// This rank's blocks, [blocks, block rows, block cols], which each product reads anew. Those
  /// that need no other rank come first.
  [[nodiscard]] const ConstView& values() const { return values_; }
  /// The block row and block column of each, in the whole matrix as it is stored.
  [[nodiscard]] std::vector<std::array<Index, 2>> coordinates() const;
  /// Borrows blocks in that order, of any type. The next collective call checks them.
  [[nodiscard]] DistributedMatrix with_local_values(const ConstView& values) const;
  /// Collective: copies new values from where the first ones were given, and in their order. A rank
  /// that gave none passes none. The set-up is shared.
  [[nodiscard]] DistributedMatrix with_values(const std::optional<ConstView>& values) const;
  /// Collective: the way back, for blocks in the order of values().
  [[nodiscard]] Array collect_values(const ConstView& local) const;

  /// Collective: out = matrix · operand. A bias is for this rank's rows. Of the context, only the
  /// parallel-for is used.
  void matmul(const ConstView& operand, const View& out, const Epilogue& epilogue = {},
              const Context& context = {}) const;
  /// Collective: lhs · rhsᵀ on the pattern, in the order of values(). `lhs` is spread as a result
  /// and `rhs` as an operand, so this is the gradient of the values.
  void sample(const ConstView& lhs, const ConstView& rhs, const View& out,
              const Context& context = {}) const;

  /// Collective: this rank's rows of the root's operand. Only the root's `whole` is read.
  [[nodiscard]] Array scatter_operand(const std::optional<ConstView>& whole) const;
  /// Collective: the whole result on the root, and nothing elsewhere.
  [[nodiscard]] std::optional<Array> gather_result(const ConstView& local) const;

  /// A prediction for all ranks, which any rank can make alone.
  [[nodiscard]] DistributedReport report(Index size = 1) const;
  /// What this rank put into the messages of the last product on this set-up.
  [[nodiscard]] Index bytes_sent() const;

 private:
  struct State;
  DistributedMatrix(std::shared_ptr<State> state, const Array& values, bool transposed)
      : state_(std::move(state)),
        values_(values.view()),
        owner_(values.owner()),
        transposed_(transposed) {}

  std::shared_ptr<State> state_;
  ConstView values_;
  std::shared_ptr<void> owner_;
  bool transposed_;
};

/// The report that scatter() over this many ranks would give, computed in one process.
DistributedReport predict_distribution(const Pattern& pattern, int ranks, Index size = 1,
                                       DType dtype = DType::float32,
                                       const ScatterOptions& options = {});

}  // namespace tilemul
