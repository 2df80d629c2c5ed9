#include "distributed/share.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "matrix/pattern_builder.hpp"
#include "matrix/support.hpp"
#include "support/buckets.hpp"

namespace tilemul::distributed {
namespace {

// A vertex for each unit of rows, and a net for each unit of columns. In a square matrix a net
// also joins the vertex that holds that part of the operand, whether or not the diagonal is stored,
// so that the hypergraph's volume is exactly what a product sends.
HypergraphShare hypergraph_of(const Share& share) {
  const Shape unit = share.unit();
  const auto indptr = share.pattern.indptr();
  const auto indices = share.pattern.indices();
  HypergraphShare graph;
  const std::vector<Index> rows = share.rows.list();
  for (Index first = 0; first < std::ssize(rows); first += unit.rows) {
    const Range blocks{indptr[first], indptr[std::min(first + unit.rows, std::ssize(rows))]};
    const auto vertex = static_cast<std::int32_t>(rows[first] / unit.rows);
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      graph.nets.push_back(static_cast<std::int32_t>(indices[block] / unit.cols));
    }
    if (share.is_square()) graph.nets.push_back(vertex);
    const auto begin = graph.nets.begin() + graph.starts.back();
    std::sort(begin, graph.nets.end());
    graph.nets.erase(std::unique(begin, graph.nets.end()), graph.nets.end());
    graph.vertices.push_back(vertex);
    graph.weights.push_back(blocks.size());
    graph.starts.push_back(std::ssize(graph.nets));
  }
  return graph;
}

Hypergraph by_nets(HypergraphShare graph, Index num_nets) {
  std::vector<std::int32_t> vertex_of;
  for (const std::int32_t vertex : graph.vertices)
    vertex_of.resize(graph.starts[vertex + 1], vertex);
  Buckets nets = sort_into_buckets(std::ssize(graph.nets), num_nets,
                                   [&](Index pin) { return graph.nets[pin]; });
  for (std::size_t pin = 0; pin < graph.nets.size(); ++pin) {
    graph.nets[pin] = vertex_of[nets.items[pin]];
  }
  return {std::move(graph.weights), std::vector<Index>(num_nets, 1), std::move(nets.starts),
          std::move(graph.nets)};
}

std::vector<int> for_each_row(const Share& share, std::span<const int> of_unit) {
  std::vector<int> ranks(share.rows.size());
  const Index unit = share.unit().rows;
  for (Index row = 0; row < std::ssize(ranks); ++row) ranks[row] = of_unit[row / unit];
  return ranks;
}

// A block row in a message: its number, its length, the length of its masks, its block columns, and
// the masks of its partial blocks. A partial block's column is sent as ~column.
struct Parcel {
  static constexpr int kHeader = 3;
  const std::int32_t* words;

  [[nodiscard]] Index row() const { return words[0]; }
  [[nodiscard]] std::span<const std::int32_t> columns() const {
    return {words + kHeader, static_cast<std::size_t>(words[1])};
  }
  [[nodiscard]] Index size() const { return Index{kHeader} + words[1] + words[2]; }

  static void write(std::vector<std::int32_t>& mail, Index number, const Pattern& pattern,
                    Index row) {
    const std::size_t start = mail.size();
    const auto columns = columns_of(pattern, row);
    mail.insert(mail.end(),
                {static_cast<std::int32_t>(number), static_cast<std::int32_t>(columns.size()), 0});
    const Masks masks = Masks::of(pattern);
    BitList bits;
    Index block = pattern.indptr()[row];
    for (const std::int32_t column : columns) {
      const BlockMask mask = masks[block++];
      mail.push_back(mask.is_whole() ? column : ~column);
      for (Index at = 0; !mask.is_whole() && at < masks.area; at += kWordBits) {
        const Index count = std::min(kWordBits, masks.area - at);
        bits.append(mask.run(at, count), count);
      }
    }
    for (const Word word : bits.words())
      mail.insert(mail.end(),
                  {static_cast<std::int32_t>(word), static_cast<std::int32_t>(word >> 32)});
    mail[start + 2] = static_cast<std::int32_t>(2 * bits.words().size());
  }

  void add_to(PatternBuilder& builder, Index area) const {
    std::vector<Word> bits(words[2] / 2);
    std::copy_n(reinterpret_cast<const std::byte*>(words + kHeader + words[1]), bytes_of(bits),
                reinterpret_cast<std::byte*>(bits.data()));
    BlockMask next{bits.data(), 0};
    for (const std::int32_t column : columns()) {
      builder.add(column < 0 ? ~column : column, column < 0 ? next : BlockMask{});
      next.first += column < 0 ? area : 0;
    }
    builder.end_row();
  }
};

template <class Body>
void for_each_parcel(const Mail& mail, const Body& body) {
  for (int rank = 0; rank < std::ssize(mail); ++rank) {
    const std::vector<std::int32_t>& words = mail[rank];
    for (std::size_t at = 0; at < words.size(); at += Parcel{&words[at]}.size()) {
      body(rank, Parcel{&words[at]});
    }
  }
}

Share share_from(const Mail& mail, Shape shape, Shape block) {
  std::vector<Parcel> parcels;
  for_each_parcel(mail, [&](int /*rank*/, Parcel parcel) { parcels.push_back(parcel); });
  std::ranges::sort(parcels, [](Parcel a, Parcel b) { return a.row() < b.row(); });
  Selection rows;
  for (const Parcel parcel : parcels) rows.add(parcel.row());
  PatternBuilder builder({rows.in_elements(block.rows, shape.rows).size(), shape.cols}, block);
  for (const Parcel parcel : parcels) parcel.add_to(builder, block.area());
  return {shape, std::move(rows), builder.finish()};
}

}  // namespace

Share Share::empty(Shape shape, Shape block) { return share_from({}, shape, block); }

Share Share::whole(const Pattern& pattern) {
  return {pattern.shape(), Selection({0, pattern.grid().rows}), pattern};
}

Shape Share::unit() const {
  if (!is_square()) return {1, 1};
  const Shape block = pattern.block();
  const Index side = std::lcm(block.rows, block.cols);
  return {side / block.rows, side / block.cols};
}

Selection Share::matching_columns() const {
  const Shape block = pattern.block();
  const Selection elements = rows.in_elements(block.rows, shape.rows);
  Selection columns;
  for (const Range run : elements.runs()) {
    for (const Index edge : {run.begin, run.end}) {
      if (edge % block.cols != 0 && edge != shape.rows) {
        fail<ShapeError>("its rows start or end at row ", edge,
                         ", inside a block column; a square ", "matrix of ", block,
                         " blocks must be cut at multiples of ", unit().rows * block.rows, " rows");
      }
    }
    columns.add({run.begin / block.cols, ceil_div(run.end, block.cols)});
  }
  return columns;
}

std::vector<int> partition_whole(const Share& share, int ranks, const ScatterOptions& options) {
  const Hypergraph graph =
      by_nets(hypergraph_of(share), ceil_div(share.pattern.grid().cols, share.unit().cols));
  return for_each_row(share, options.partitioner(graph, {ranks, options.tolerance, options.seed}));
}

std::vector<int> repartition(Collective& collective, const Share& share,
                             const Repartitioner& repartitioner) {
  if (share.is_square()) static_cast<void>(share.matching_columns());
  const HypergraphShare graph = hypergraph_of(share);
  // The repartitioner is collective too, and would wait forever for a rank that has failed.
  collective.agree();
  const std::vector<int> ranks = repartitioner(graph, collective.exchange());
  if (ranks.size() != graph.vertices.size()) {
    fail<ArgumentError>("the repartitioner's answer has ", ranks.size(),
                        " entries; expected one for each of ", graph.vertices.size(), " vertices");
  }
  for (const int rank : ranks) {
    check_between("a rank in the repartitioner's answer", rank, 0, collective.ranks() - 1);
  }
  return for_each_row(share, ranks);
}

Route migrate(Collective& collective, Share& share, std::span<const int> destinations) {
  const int ranks = collective.ranks();
  const std::vector<Index> rows = share.rows.list();
  const Buckets by_rank =
      sort_into_buckets(std::ssize(rows), ranks, [&](Index row) { return destinations[row]; });
  const auto blocks_of = [&](Index row) {
    return Range{share.pattern.indptr()[row], share.pattern.indptr()[row + 1]};
  };
  Route route;
  Mail mail(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    for (const Index row : by_rank[rank]) {
      Parcel::write(mail[rank], rows[row], share.pattern, row);
      route.source.add(rank, blocks_of(row), collective);
    }
  }
  mail = collective.deliver(std::move(mail));
  share = share_from(mail, share.shape, share.pattern.block());
  for_each_parcel(mail, [&](int rank, Parcel parcel) {
    route.target.add(rank, blocks_of(share.rows.find(parcel.row())), collective);
  });
  return route;
}

}  // namespace tilemul::distributed
