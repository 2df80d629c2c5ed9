#include <cmath>
#include <cstring>
#include <numeric>

#include "distributed/ranks.hpp"
#include "support/far_memory.hpp"

namespace tilemul::test {
namespace {

class Distributed : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Ranks, Distributed, testing::Range(1, 5));

Pattern random_pattern(Random& random) {
  const std::array<Shape, 7> blocks{{{1, 1}, {1, 1}, {3, 3}, {4, 4}, {16, 16}, {2, 3}, {8, 1}}};
  const Index most = pick(random, std::array{0, 5, 70, 70, 70});
  const Index rows = uniform(random, 0, most);
  const Shape shape{rows, chance(random, 0.5) ? rows : uniform(random, 0, 70)};
  const Shape block = pick(random, blocks);
  const double density = pick(random, std::array{0.0, 0.03, 0.2, 0.2, 1.0});
  const Pattern blocks_only = Pattern::random(shape, block, density, random());
  return chance(random, 0.4) ? with_random_masks(blocks_only, random) : blocks_only;
}

Sample random_sample(Random& random) {
  const Pattern pattern = random_pattern(random);
  const DType dtype = pick(random, kAllDTypes);
  return {pattern, dtype, random, pick(random, kAllStrides)};
}

// This rank's of `count` numbers, dealt in groups. Some ranks may get none.
std::vector<Index> deal(Index count, Index group, const Exchange& exchange, Random& random) {
  const Index players = uniform(random, 1, exchange.ranks());
  std::vector<Index> own;
  for (Index number = 0, rank = 0; number < count; ++number) {
    if (number % group == 0) rank = exchange.ranks() - uniform(random, 1, players);
    if (rank == exchange.rank()) own.push_back(number);
  }
  return own;
}

void check_both_ways(const DistributedMatrix& matrix, const BlockMatrix& whole, Random& random) {
  if (whole.shape().rows == whole.shape().cols) {
    EXPECT_EQ(matrix.rows(), matrix.columns());
  }
  check_product(matrix, whole, random);
  check_product(matrix.transposed(), whole, random);
}

TEST_P(Distributed, ScatteredMatricesMultiplyRight) {
  on_ranks(GetParam(), [](const Engine& engine) {
    for (int seed = 0; seed < 120; ++seed) {
      SCOPED_TRACE(seed);
      Random random(seed);
      const Sample whole = random_sample(random);
      const ScatterOptions options{.root = seed % engine->ranks(),
                                   .partitioner = Partitioner::named(
                                       std::array{"auto", "balanced", "contiguous"}[seed % 3])};
      const BlockMatrix given = seed % 5 == 0 ? whole.matrix.transposed() : whole.matrix;
      const auto matrix = DistributedMatrix::scatter(
          engine->rank() == options.root ? std::optional(given) : std::nullopt,
          std::make_shared<Tap>(engine, seed % 4 == 0 ? 61 : 1 << 30), options);
      EXPECT_EQ(matrix.shape(), given.shape());
      check_both_ways(matrix, whole.matrix, random);
      EXPECT_EQ((given.is_transposed() ? matrix.transposed() : matrix).report(5),
                predict_distribution(given.pattern(), engine->ranks(), 5, given.dtype(), options));
    }
  });
}

TEST_P(Distributed, AnEmptyRowIsZeroAfterARunWithInfinities) {
  on_ranks(GetParam(), [](const Engine& engine) {
    Random random(0);
    const Sample whole(Pattern::from_bsr({0, 2, 2, 3, 3}, {0, 3, 1}, {2, 2}, {8, 8}),
                       DType::bfloat16, random);
    const auto matrix = DistributedMatrix::scatter(
        whole.matrix, engine, {.partitioner = Partitioner::named("contiguous")});
    const Dims shape{matrix.local_shape().rows, 20};
    for (const DistributedMatrix& side : {matrix, matrix.transposed()}) {
      side.matmul(Tensor(DType::bfloat16, shape, std::vector{HUGE_VAL}).view(),
                  Tensor(DType::bfloat16, shape).view());
      check_product(side, whole.matrix, random);
    }
  });
}

TEST(DistributedFault, OffsetsPassThirtyTwoBits) {
  on_ranks(2, [](const Engine& engine) {
    const FarMemory pages;
    const auto far = [&](Index at) {
      return View(pages.data() + at, {3, 2}, {FarMemory::kStride, 1});
    };
    const auto matrix = DistributedMatrix::from_local(
        BlockMatrix::ones(Pattern::random({3, 6}, {1, 1}, 1), DType::float32), engine);
    std::fill_n(pages.data() + 2 * FarMemory::kStride, 2, 5.0F);
    matrix.matmul(far(0), far(2));
    matrix.transposed().matmul(far(0), far(4));
    for (const Index at : {2, 4}) EXPECT_EQ(elements_of(far(at)), std::vector(6, 10.0));
    const Tensor sampled(DType::float32, {18, 1, 1});
    matrix.sample(far(2), far(0), sampled.view());
    const std::vector<double> products = sampled.elements();
    EXPECT_EQ(std::accumulate(products.begin(), products.end(), 0.0), 600);
  });
}

TEST_P(Distributed, LocalRowsMultiplyRight) {
  on_ranks(GetParam(), [](const Engine& engine) {
    for (int seed = 0; seed < 120; ++seed) {
      SCOPED_TRACE(seed);
      Random random(seed);
      const Sample whole = random_sample(random);
      const Pattern& pattern = whole.matrix.pattern();
      const Shape block = pattern.block();
      const Index unit = std::lcm(block.rows, block.cols) / block.rows;
      LocalOptions options{.block_rows = deal(pattern.grid().rows, unit, *engine, random)};
      const Sample local = whole.rows(*options.block_rows);
      if (seed % 3 == 0) options.block_cols = deal(pattern.grid().cols, 1, *engine, random);
      if (seed % 4 == 0) {
        options.repartitioner = [](const HypergraphShare& share, const Exchange& exchange) {
          std::vector<int> ranks(share.vertices.begin(), share.vertices.end());
          for (int& rank : ranks) rank = rank * 7 / 3 % exchange.ranks();
          return ranks;
        };
      }
      const auto matrix = DistributedMatrix::from_local(local.matrix, engine, options);
      EXPECT_EQ(matrix.shape(), pattern.shape());
      if (options.block_cols) {
        check_product(matrix, whole.matrix, random);
        check_product(matrix.transposed(), whole.matrix, random);
      } else {
        check_both_ways(matrix, whole.matrix, random);
      }

      const Sample renewed(pattern, pick(random, kAllDTypes), random);
      const Sample own = renewed.rows(*options.block_rows);
      const DistributedMatrix next = matrix.with_values(own.values.view());
      check_product(next, renewed.matrix, random);
      check_product(matrix, whole.matrix, random);
      const Array back = next.collect_values(next.values());
      const Index bytes = back.view().shape.product() * size_of(back.view().dtype);
      EXPECT_EQ(back.view().shape, own.values.view().shape);
      EXPECT_TRUE(bytes == 0 || std::memcmp(back.view().data, own.values.view().data, bytes) == 0);
    }
  });
}

TEST_P(Distributed, WholeArraysGoOutAndComeBack) {
  on_ranks(GetParam(), [](const Engine& engine) {
    for (int seed = 0; seed < 30; ++seed) {
      Random random(seed);
      const Sample whole = random_sample(random);
      const int root = seed % engine->ranks();
      const auto matrix = DistributedMatrix::scatter(whole.matrix, engine, {.root = root});
      const Index cols = matrix.shape().cols;
      const Tensor x = seed % 2 == 0 ? Tensor(pick(random, kAllDTypes), {cols})
                                     : Tensor(DType::float32, {cols, 3}, pick(random, kAllStrides));
      x.randomize(random);
      const Array own = matrix.scatter_operand(
          engine->rank() == root ? std::optional<ConstView>(x.view()) : std::nullopt);
      EXPECT_EQ(elements_of(own.view()), rows_of(x.view(), matrix.columns()).elements());
      const std::optional<Array> back = matrix.transposed().gather_result(own.view());
      EXPECT_EQ(back.has_value(), engine->rank() == root);
      EXPECT_TRUE(!back || elements_of(back->view()) == x.elements());

      const Sample renewed(whole.matrix.pattern(), pick(random, kAllDTypes), random);
      check_product(matrix.with_values(engine->rank() == root
                                           ? std::optional<ConstView>(renewed.values.view())
                                           : std::nullopt),
                    renewed.matrix, random);
    }
  });
}

TEST_P(Distributed, SampledProductsLieAtTheCoordinates) {
  on_ranks(GetParam(), [](const Engine& engine) {
    for (int seed = 0; seed < 40; ++seed) {
      SCOPED_TRACE(seed);
      Random random(seed);
      const Sample whole = random_sample(random);
      const Pattern& pattern = whole.matrix.pattern();
      const auto matrix = DistributedMatrix::scatter(whole.matrix, engine);
      const Tensor lhs(matrix.dtype(), {pattern.shape().rows, seed % 7});
      const Tensor rhs(matrix.dtype(), {pattern.shape().cols, seed % 7});
      lhs.randomize(random);
      rhs.randomize(random);
      const Expected all =
          reference_sampled({.op = Op::sampled,
                             .pattern = pattern,
                             .dtype = matrix.dtype(),
                             .out_dtype = matrix.dtype()},
                            lhs.view(), rhs.view().transposed(), whole.values.view());
      Expected expected;
      const Index area = pattern.block().area();
      for (const auto [row, column] : matrix.coordinates()) {
        const auto indices = pattern.indices();
        const Index number =
            std::find(indices.begin() + pattern.indptr()[row], indices.end(), column) -
            indices.begin();
        for (Index at = number * area; at < (number + 1) * area; ++at) {
          expected.values.push_back(all.values.at(at));
          expected.tolerances.push_back(all.tolerances[at]);
        }
      }
      const Tensor left = rows_of(lhs.view(), matrix.rows(), pick(random, kAllStrides));
      const Tensor right = rows_of(rhs.view(), matrix.columns(), pick(random, kAllStrides));
      const Tensor out(matrix.dtype(), matrix.values().shape);
      if (seed % 2 == 0) {
        matrix.sample(left.view(), right.view(), out.view());
      } else {
        matrix.transposed().sample(right.view(), left.view(), out.view());
      }
      EXPECT_TRUE(matches(out.view(), expected));
    }
  });
}

TEST(DistributedProduct, SendsOnlyWhatIsNeededWhileItComputes) {
  on_ranks(3, [](const Engine& engine) {
    const Index rank = engine->rank();
    const auto tap = std::make_shared<Tap>(engine);
    const auto matrix = DistributedMatrix::from_local(
        BlockMatrix::ones(band({rank * 20, rank * 20 + 20}, 60, 3, 4)), tap);
    const std::vector<double> x(60, 1);
    std::vector<double> y(60, NAN);
    tap->on_start = [&] { EXPECT_TRUE(std::isnan(y[30])); };
    tap->on_wait = [&] { EXPECT_EQ(y[30], 15); };
    matrix.matmul({x.data(), {60}}, {y.data(), {60}});
    // Four block rows of three doubles, to each side.
    const Index neighbours = rank == 1 ? 2 : 1;
    EXPECT_EQ(tap->sent, neighbours * 96);
    EXPECT_EQ(tap->received, neighbours * 96);
    EXPECT_EQ(matrix.bytes_sent(), tap->sent);
    const Index blocks = rank == 1 ? 100 : 95;
    EXPECT_EQ(
        matrix.report().per_rank[rank],
        (DistributedReport::Rank{60, 60, blocks, 9 * blocks, neighbours, tap->sent, tap->sent}));
    EXPECT_DOUBLE_EQ(matrix.report().imbalance, 300.0 / 290);
    EXPECT_EQ(matrix.report(2).exchange_bytes, 2 * 4 * 96);
  });
}

TEST(DistributedProduct, RoundsHalvesOnceAndKeepsAbsentAbsent) {
  on_ranks(2, [](const Engine& engine) {
    // Each rank's row is [1 1 1 0] or [0 1 1 1]. In bfloat16, 256 + 1 would round to 256.
    const int rank = engine->rank();
    const Pattern pattern = Pattern::from_bsr({0, 3}, {rank, rank + 1, rank + 2}, {1, 1}, {1, 4});
    const auto matrix =
        DistributedMatrix::from_local(BlockMatrix::ones(pattern, DType::bfloat16), engine,
                                      {.block_cols = std::vector<Index>{2 * rank, 2 * rank + 1}});
    const Tensor x(DType::bfloat16, {2},
                   rank == 0 ? std::vector{256.0, 1.0} : std::vector<double>{1, NAN});
    const Tensor y(DType::bfloat16, {1});
    matrix.matmul(x.view(), y.view());
    EXPECT_TRUE(rank == 0 ? y.elements()[0] == 258 : std::isnan(y.elements()[0]));
  });
}

}  // namespace
}  // namespace tilemul::test
