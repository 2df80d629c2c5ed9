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

/// Options of DistributedMatrix::scatter.
struct ScatterOptions {
  /// The rank that holds the whole matrix, and any whole operands and results.
  int root = 0;
  /// Assigns the block rows to ranks. Only the root calls it.
  Partitioner partitioner{};
  /// These two are passed to the partitioner, as in PartitionOptions.
  double tolerance = 0.05;
  std::uint64_t seed = 0;
  /// The number of threads on this rank. By default OpenMP's number.
  std::optional<int> threads{};
};

/// One rank's part of a hypergraph that no rank holds whole. All nets have the same weight.
struct HypergraphShare {
  /// This rank's vertices. Vertices and nets have the numbers that they have in the whole
  /// hypergraph.
  std::vector<std::int32_t> vertices{};
  /// The weight of each of those vertices.
  std::vector<Index> weights{};
  /// Vertex i of this share belongs to the nets from nets[starts[i]] up to, but not including,
  /// nets[starts[i + 1]].
  std::vector<Index> starts{0};
  std::vector<std::int32_t> nets{};
};

/// Returns the new rank of each vertex in this rank's share. All ranks call it together. If it
/// communicates, it must first run its checks inside agree().
using Repartitioner =
    std::function<std::vector<int>(const HypergraphShare& share, Exchange& exchange)>;

/// Options of DistributedMatrix::from_local.
struct LocalOptions {
  /// The numbers that this rank's block rows have in the whole matrix, in ascending order. By
  /// default each rank's rows follow those of the rank before it.
  std::optional<std::vector<Index>> block_rows{};
  /// Which rows of an operand this rank will hold, given as block columns of the matrix in
  /// ascending order. By default they are placed according to the matrix's rows.
  std::optional<std::vector<Index>> block_cols{};
  /// If set, it chooses a new rank for each block row, and the rows move there.
  Repartitioner repartitioner{};
  /// The rank that holds whole operands and results, in scatter_operand() and gather_result().
  int root = 0;
  /// The number of threads on this rank. By default OpenMP's number.
  std::optional<int> threads{};
};

/// The work and the communication of one distributed product.
struct DistributedReport {
  /// One rank's share of the product.
  struct Rank {
    /// How many rows of the result, and how many rows of the operand, the rank holds.
    Index rows = 0;
    Index columns = 0;
    /// The number of blocks that it stores.
    Index blocks = 0;
    /// Its stored elements times `size`.
    Index work = 0;
    /// The number of ranks that it sends to or receives from.
    Index neighbours = 0;
    Index bytes_sent = 0;
    Index bytes_received = 0;

    friend bool operator==(const Rank&, const Rank&) = default;
  };

  /// The number of columns of the operand.
  Index size = 0;
  /// The busiest rank's work divided by the mean, or 1 if there is no work.
  double imbalance = 1;
  /// The sum of `bytes_sent` over all ranks.
  Index exchange_bytes = 0;
  std::vector<Rank> per_rank{};

  friend bool operator==(const DistributedReport&, const DistributedReport&) = default;
};

/// A matrix whose block rows are spread over the ranks of an Exchange. It is a cheap handle.
///
/// Each rank holds some rows of an operand and some rows of a result, in ascending order. For a
/// square matrix these are the same rows, so a result can be the next operand. Operands are
/// [rows, size] or vectors, on the host, with any strides.
///
/// All ranks must make the calls that are marked *collective*, in the same order. Bad input on one
/// rank raises an error on all of them, which names that rank. The outputs are then untouched, and
/// the matrix stays usable.
class DistributedMatrix {
 public:
  /// Collective: partitions the root's matrix, and sends each rank its rows. Only the root's
  /// `whole` is read.
  static DistributedMatrix scatter(const std::optional<BlockMatrix>& whole,
                                   std::shared_ptr<Exchange> exchange,
                                   const ScatterOptions& options = {});
  /// Collective: builds the matrix from rows that the ranks already hold. `local` has this rank's
  /// rows, which may be none, and all the columns.
  static DistributedMatrix from_local(const BlockMatrix& local, std::shared_ptr<Exchange> exchange,
                                      const LocalOptions& options = {});

  /// The shape of the whole matrix. Rows and columns are swapped if it is transposed.
  [[nodiscard]] Shape shape() const;
  /// How many rows of a result, and how many rows of an operand, this rank holds.
  [[nodiscard]] Shape local_shape() const;
  /// The rows of a result that this rank holds.
  [[nodiscard]] std::vector<Index> rows() const;
  /// The rows of an operand that this rank holds.
  [[nodiscard]] std::vector<Index> columns() const;

  /// The type of the values.
  [[nodiscard]] DType dtype() const { return values_.dtype; }
  /// Whether the matrix is the transpose of what is stored.
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  /// The rank that holds whole operands and results.
  [[nodiscard]] int root() const;
  /// The engine that carries the matrix's messages.
  [[nodiscard]] Exchange& exchange() const;
  /// The transpose. It shares the distribution and the values, and only flips is_transposed().
  [[nodiscard]] DistributedMatrix transposed() const;

  /// This rank's blocks, [blocks, block rows, block cols]. Each product reads them anew. The blocks
  /// that need no data from another rank come first.
  [[nodiscard]] const ConstView& values() const { return values_; }
  /// The block row and block column of each block of values(), in the whole matrix as it is stored.
  [[nodiscard]] std::vector<std::array<Index, 2>> coordinates() const;
  /// The same matrix with other values on this rank. It borrows `values`, which are in the order of
  /// values() and may have any type. The next collective call checks them.
  [[nodiscard]] DistributedMatrix with_local_values(const ConstView& values) const;
  /// Collective: a matrix with a copy of new values, which shares this one's distribution. Each
  /// rank passes the blocks that it gave to scatter() or from_local(), in the same order. A rank
  /// that gave none passes nothing.
  [[nodiscard]] DistributedMatrix with_values(const std::optional<ConstView>& values) const;
  /// Collective: the reverse of with_values(). It takes blocks in the order of values(), and
  /// returns them on the ranks that first gave them, in their first order.
  [[nodiscard]] Array collect_values(const ConstView& local) const;

  /// Collective: out = matrix · operand, where each rank passes its own rows of both. A bias covers
  /// only this rank's rows. Of the context, only `parallel_for` is used.
  void matmul(const ConstView& operand, const View& out, const Epilogue& epilogue = {},
              const Context& context = {}) const;
  /// Collective: computes lhs · rhsᵀ on the pattern, and writes it in the order of values(). `lhs`
  /// is distributed like a result and `rhs` like an operand, so this gives the gradient of the
  /// values.
  void sample(const ConstView& lhs, const ConstView& rhs, const View& out,
              const Context& context = {}) const;

  /// Collective: distributes the root's operand, and returns this rank's rows of it. Only the
  /// root's `whole` is read.
  [[nodiscard]] Array scatter_operand(const std::optional<ConstView>& whole) const;
  /// Collective: returns the whole result on the root, and nothing on the other ranks.
  [[nodiscard]] std::optional<Array> gather_result(const ConstView& local) const;

  /// Predicts every rank's work and messages for an operand of `size` columns. It is not
  /// collective.
  [[nodiscard]] DistributedReport report(Index size = 1) const;
  /// The bytes that this rank sent in the last product. Matrices that share a distribution share
  /// this count.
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
