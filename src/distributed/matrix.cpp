#include <atomic>
#include <mutex>

#include "backend/buffers.hpp"
#include "backend/operands.hpp"
#include "distributed/product.hpp"
#include "distributed/share.hpp"
#include "matrix/grid.hpp"
#include "schedule/canonical.hpp"
#include "tilemul/distributed.hpp"

namespace tilemul {

using distributed::as_columns;
using distributed::Collective;
using distributed::Part;
using distributed::Route;
using distributed::Selection;
using distributed::Share;

namespace {

Exchange& checked(const std::shared_ptr<Exchange>& exchange) {
  if (!exchange) fail<ArgumentError>("the exchange is null");
  return *exchange;
}

void check_no_groups(const Pattern& pattern) {
  if (pattern.groups()) fail<PatternError>("a distributed matrix cannot have groups");
}

void check_values(const ConstView& values, Index blocks, Shape block, std::string_view argument) {
  check_on_host(values, argument);
  check_shaped(values, {blocks, block.rows, block.cols}, argument);
}

void check_matrix(const BlockMatrix& matrix) {
  const Pattern& pattern = matrix.pattern();
  check_no_groups(pattern);
  check_values(matrix.values(), pattern.num_blocks(), pattern.block(), "the matrix's values");
}

void check_rows(const ConstView& view, Index rows, std::string_view argument) {
  check_on_host(view, argument);
  check_readable(view, argument);
  if (view.rank() < 1 || view.rank() > 2 || view.shape[0] != rows) {
    fail<ShapeError>(argument, " has shape ", view.shape, "; expected [", rows, "] or [", rows,
                     ", size]");
  }
}

// Text for the ranks to agree on. It avoids streams, which take as long as a small product.
std::string describe_rows(const ConstView& view) {
  const std::string type(name(view.dtype));
  if (view.rank() == 1) return "a " + type + " vector";
  return std::to_string(view.shape[1]) + " columns of " + type;
}

ConstView without_data(DType dtype, const Dims& shape) {
  return {static_cast<const void*>(nullptr), dtype, shape};
}

Array place_values(Collective& collective, const Part& part, const ConstView& values) {
  check_values(values, part.values.source.size(), part.own.block(), "values");
  return move_items(collective, concat("new values of ", values.dtype), values, part.values.source,
                    part.values.target);
}

}  // namespace

struct DistributedMatrix::State {
  State(std::shared_ptr<Exchange> engine, Part local, int root_rank, const Target& target)
      : exchange(std::move(engine)),
        part(std::move(local)),
        root(root_rank),
        products(part, target) {
    Index blocks = 0;
    for (const distributed::Load& load : part.loads) blocks += load.blocks;
    title = concat(part.shape, " matrix of ", blocks, " blocks");
  }

  template <class Body>
  auto together(const Body& body) {
    const std::lock_guard lock(mutex);
    std::optional<std::invoke_result_t<Body, Collective&>> result;
    Collective::run(*exchange, [&](Collective& collective) { result.emplace(body(collective)); });
    return *std::move(result);
  }

  [[nodiscard]] std::string describe(bool transposed) const {
    return (transposed ? "the transposed " : "the ") + title;
  }

  /// This rank's rows of the stored matrix, or its columns, in elements.
  [[nodiscard]] Selection held(bool columns) const {
    const Shape block = part.own.block();
    return columns ? part.columns.in_elements(block.cols, part.shape.cols)
                   : part.rows.in_elements(block.rows, part.shape.rows);
  }

  /// The route for whole operands or results. Made on first use, since the root lists all rows.
  const Route& from_root(Collective& collective, bool columns, std::string_view action) {
    std::optional<Route>& route = whole_routes.at(columns ? 1 : 0);
    if (!route) {
      collective.agree(action);
      Route found = route_from_root(collective, root, held(columns));
      collective.agree();
      route = std::move(found);
    }
    return *route;
  }

  std::shared_ptr<Exchange> exchange;
  Part part;
  int root;
  std::string title;
  std::array<std::optional<Route>, 2> whole_routes;
  std::mutex mutex;
  distributed::Multiplier products;
  std::atomic<Index> bytes_sent = 0;
};

DistributedMatrix DistributedMatrix::scatter(const std::optional<BlockMatrix>& whole,
                                             std::shared_ptr<Exchange> exchange,
                                             const ScatterOptions& options) {
  std::optional<DistributedMatrix> result;
  Collective::run(checked(exchange), [&](Collective& collective) {
    check_between("root", options.root, 0, collective.ranks() - 1);
    const Target target = Target::cpu(options.threads);
    const bool is_root = collective.rank() == options.root;
    collective.agree(concat("a matrix from root ", options.root));

    std::vector<Index> facts(6);
    if (is_root) {
      if (!whole) fail<ArgumentError>("the root has no matrix to scatter");
      check_matrix(*whole);
      const Pattern& pattern = whole->pattern();
      facts = {pattern.shape().rows,
               pattern.shape().cols,
               pattern.block().rows,
               pattern.block().cols,
               static_cast<Index>(whole->dtype()),
               whole->is_transposed() ? 1 : 0};
    }
    facts = collective.broadcast(std::move(facts), options.root);
    Share share = is_root ? Share::whole(whole->pattern())
                          : Share::empty({facts[0], facts[1]}, {facts[2], facts[3]});
    Route route =
        migrate(collective, share,
                is_root ? partition_whole(share, collective.ranks(), options) : std::vector<int>{});
    Part part = make_part(collective, share, std::move(route), std::nullopt);
    const Array values =
        place_values(collective, part,
                     is_root ? whole->values()
                             : without_data(static_cast<DType>(facts[4]), {0, facts[2], facts[3]}));
    result = {std::make_shared<State>(exchange, std::move(part), options.root, target), values,
              facts[5] != 0};
  });
  return *std::move(result);
}

DistributedMatrix DistributedMatrix::from_local(const BlockMatrix& local,
                                                std::shared_ptr<Exchange> exchange,
                                                const LocalOptions& options) {
  std::optional<DistributedMatrix> result;
  Collective::run(checked(exchange), [&](Collective& collective) {
    check_between("root", options.root, 0, collective.ranks() - 1);
    const Target target = Target::cpu(options.threads);
    check_matrix(local);
    if (local.is_transposed()) {
      fail<ArgumentError>("the local matrix is transposed; it must be stored by rows");
    }
    const Pattern& pattern = local.pattern();
    collective.agree(concat("a ", local.dtype(), " matrix of ", pattern.shape().cols,
                            " columns in ", pattern.block(), " blocks with root ", options.root,
                            options.block_rows ? ", block_rows" : "",
                            options.block_cols ? ", block_cols" : "",
                            options.repartitioner ? ", a repartitioner" : ""));

    Share share = share_of_local(collective, pattern, options.block_rows);
    std::optional<Selection> columns;
    if (options.block_cols) {
      columns =
          distributed::checked_selection(*options.block_cols, pattern.grid().cols, "block_cols");
    }
    const Selection all({0, pattern.num_blocks()});
    Route route =
        options.repartitioner
            ? migrate(collective, share, repartition(collective, share, options.repartitioner))
            : Route{{{}, all}, {{}, all}};
    Part part = make_part(collective, share, std::move(route), std::move(columns));
    const Array values = place_values(collective, part, local.values());
    result = {std::make_shared<State>(exchange, std::move(part), options.root, target), values,
              false};
  });
  return *std::move(result);
}

Shape DistributedMatrix::shape() const {
  return transposed_ ? state_->part.shape.transposed() : state_->part.shape;
}

Shape DistributedMatrix::local_shape() const {
  const Shape stored = state_->part.own.shape();
  return transposed_ ? stored.transposed() : stored;
}

std::vector<Index> DistributedMatrix::rows() const { return state_->held(transposed_).list(); }
std::vector<Index> DistributedMatrix::columns() const { return transposed().rows(); }
int DistributedMatrix::root() const { return state_->root; }
Exchange& DistributedMatrix::exchange() const { return *state_->exchange; }
Index DistributedMatrix::bytes_sent() const { return state_->bytes_sent; }

DistributedMatrix DistributedMatrix::transposed() const {
  DistributedMatrix view = *this;
  view.transposed_ = !transposed_;
  return view;
}

std::vector<std::array<Index, 2>> DistributedMatrix::coordinates() const {
  return state_->part.coordinates();
}

DistributedMatrix DistributedMatrix::with_local_values(const ConstView& values) const {
  DistributedMatrix twin = *this;
  twin.values_ = values;
  return twin;
}

DistributedMatrix DistributedMatrix::with_values(const std::optional<ConstView>& values) const {
  const Array placed = state_->together([&](Collective& collective) {
    const Part& part = state_->part;
    if (!values && part.values.source.size() > 0) {
      fail<ArgumentError>("there are no values, but this rank gave ", part.values.source.size(),
                          " blocks of the matrix");
    }
    collective.agree("new values for " + state_->describe(false));
    // Ranks without values take the type of the first that has some.
    const std::vector<Index> types =
        collective.gather_all({values ? static_cast<Index>(values->dtype) : -1});
    const auto first = std::ranges::find_if(types, [](Index type) { return type >= 0; });
    const Shape block = part.own.block();
    return place_values(
        collective, part,
        values.value_or(without_data(first == types.end() ? dtype() : static_cast<DType>(*first),
                                     {0, block.rows, block.cols})));
  });
  return {state_, placed, transposed_};
}

Array DistributedMatrix::collect_values(const ConstView& local) const {
  return state_->together([&](Collective& collective) {
    const Part& part = state_->part;
    check_values(local, part.num_blocks(), part.own.block(), "the local values");
    return move_items(collective,
                      concat(local.dtype, " values back from ", state_->describe(false)), local,
                      part.values.target, part.values.source);
  });
}

void DistributedMatrix::matmul(const ConstView& operand, const View& out, const Epilogue& epilogue,
                               const Context& context) const {
  state_->bytes_sent = state_->together([&](Collective& collective) {
    const Part& part = state_->part;
    check_values(values_, part.num_blocks(), part.own.block(), "the local values");
    check_rows(operand, local_shape().cols, "the operand");
    if (operand.dtype != dtype()) {
      fail<DTypeError>("the operand has dtype ", operand.dtype, ", but the matrix ", dtype());
    }
    Epilogue typed = epilogue;
    typed.out_dtype = epilogue.out_dtype.value_or(out.dtype);
    // Check the operands here, while an error can still be shared with the other ranks.
    product_call(resolved({.pattern = part.own, .dtype = dtype(), .transpose = transposed_}),
                 values_, false, operand, out, typed);
    return state_->products.multiply(
        collective, state_->describe(transposed_) + " times " + describe_rows(operand),
        {values_, transposed_, operand, out, typed}, context.parallel_for);
  });
}

void DistributedMatrix::sample(const ConstView& lhs, const ConstView& rhs, const View& out,
                               const Context& context) const {
  state_->bytes_sent = state_->together([&](Collective& collective) {
    const Part& part = state_->part;
    check_rows(lhs, local_shape().rows, "lhs");
    check_rows(rhs, local_shape().cols, "rhs");
    if (describe_rows(lhs) != describe_rows(rhs)) {
      fail<ArgumentError>("lhs is ", describe_rows(lhs), ", but rhs ", describe_rows(rhs));
    }
    const Shape block = part.own.block();
    check_writable(out, {part.num_blocks(), block.rows, block.cols}, "out");
    check_apart(out, "out", lhs, "lhs");
    check_apart(out, "out", rhs, "rhs");
    return state_->products.sample(
        collective, describe_rows(rhs) + " sampled on " + state_->describe(transposed_),
        as_columns(transposed_ ? rhs : lhs), as_columns(transposed_ ? lhs : rhs), out,
        context.parallel_for);
  });
}

Array DistributedMatrix::scatter_operand(const std::optional<ConstView>& whole) const {
  return state_->together([&](Collective& collective) {
    const bool is_root = collective.rank() == root();
    const std::string action = "an operand of " + state_->describe(transposed_);
    collective.agree(action);
    std::vector<Index> facts(3);
    if (is_root) {
      if (!whole) fail<ArgumentError>("the root has no operand to scatter");
      check_rows(*whole, shape().cols, "the operand");
      facts = {static_cast<Index>(whole->dtype), whole->rank(), whole->shape[-1]};
    }
    facts = collective.broadcast(std::move(facts), root());
    const ConstView nothing =
        without_data(static_cast<DType>(facts[0]), facts[1] == 1 ? Dims{0} : Dims{0, facts[2]});
    const Route& route = state_->from_root(collective, !transposed_, action);
    return move_items(collective, action, is_root ? *whole : nothing, route.source, route.target);
  });
}

std::optional<Array> DistributedMatrix::gather_result(const ConstView& local) const {
  Array whole = state_->together([&](Collective& collective) {
    check_rows(local, local_shape().rows, "the result");
    const std::string action = describe_rows(local) + " back from " + state_->describe(transposed_);
    const Route& route = state_->from_root(collective, transposed_, action);
    return move_items(collective, action, local, route.target, route.source);
  });
  if (exchange().rank() != root()) return std::nullopt;
  return whole;
}

DistributedReport DistributedMatrix::report(Index size) const {
  check_size(size);
  return report_on(state_->part.loads, state_->part.own.block(), size, dtype(), transposed_);
}

DistributedReport predict_distribution(const Pattern& pattern, int ranks, Index size, DType dtype,
                                       const ScatterOptions& options) {
  check_no_groups(pattern);
  check_between("ranks", ranks, 1, kMaxTiles);
  check_size(size);
  const std::vector<int> rank_of_row = partition_whole(Share::whole(pattern), ranks, options);
  return report_on(distributed::predict_loads(pattern, rank_of_row, ranks), pattern.block(), size,
                   dtype, false);
}

}  // namespace tilemul
