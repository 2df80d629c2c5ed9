#include "distributed/ranks.hpp"

namespace tilemul::test {
namespace {

// Rank 2 is no neighbour of rank 0, so only an agreement can tell it.
constexpr int kRanks = 3;

BlockMatrix own_band(const Engine& engine) {
  const Index first = engine->rank() * 4;
  return BlockMatrix::ones(band({first, first + 4}, 12, 2, 2), DType::float32);
}

TEST(DistributedErrors, ReachAllRanksAndLeaveTheOutput) {
  on_ranks(kRanks, [](const Engine& engine) {
    const auto matrix = DistributedMatrix::from_local(own_band(engine), engine);
    const bool is_odd = engine->rank() == 0;
    const std::vector<float> x(32, 1);
    std::vector<float> y(32, 7);
    const ConstView good_x(x.data(), {8, 2});
    const View good_y(y.data(), {8, 2});
    const auto with = [&](const ConstView& operand, const View& out) {
      return [&, operand, out] { matrix.matmul(is_odd ? operand : good_x, is_odd ? out : good_y); };
    };
    EXPECT_TRUE(
        refuses<ShapeError>("rank 0: the operand has shape [7, 2]; expected [8] or [8, size]",
                            with({x.data(), {7, 2}}, good_y)));
    EXPECT_TRUE(
        refuses<ShapeError>("rank 0: out has shape [8, 3]", with(good_x, {y.data(), {8, 3}})));
    EXPECT_TRUE(refuses<DTypeError>("rank 0: the operand has dtype float16, but the matrix float32",
                                    with({x.data(), DType::float16, {8, 2}}, good_y)));
    EXPECT_TRUE(refuses<ArgumentError>("rank 0: out overlaps", with(good_y, good_y)));
    EXPECT_TRUE(
        refuses<ArgumentError>("rank 0: the operand is on cuda:0", with(good_x.on_cuda(), good_y)));
    EXPECT_TRUE(refuses<ArgumentError>(
        "rank 0 asks for the 24x24 matrix of 54 blocks times 3 columns of float32, but rank 1 for "
        "the 24x24 matrix of 54 blocks times 2 columns",
        with({x.data(), {8, 3}}, {y.data(), {8, 3}})));
    EXPECT_TRUE(refuses<ArgumentError>("rank 0 asks for the transposed 24x24", [&] {
      (is_odd ? matrix.transposed() : matrix).matmul(good_x, good_y);
    }));
    EXPECT_TRUE(refuses<ArgumentError>("rank 0 asks for 2 columns of float32 back from", [&] {
      is_odd ? static_cast<void>(matrix.gather_result(good_x)) : matrix.matmul(good_x, good_y);
    }));
    EXPECT_TRUE(refuses<ShapeError>("rank 0: the local values has shape [8, 2]", [&] {
      (is_odd ? matrix.with_local_values(good_x) : matrix).matmul(good_x, good_y);
    }));
    EXPECT_TRUE(refuses<ArgumentError>("rank 0: there are no values, but this rank gave 17", [&] {
      static_cast<void>(matrix.with_values(is_odd ? std::nullopt : std::optional(matrix.values())));
    }));
    EXPECT_TRUE(refuses<ShapeError>("rank 0: the operand has shape [8, 2]; expected [24]",
                                    [&] { static_cast<void>(matrix.scatter_operand(good_x)); }));
    EXPECT_EQ(y, std::vector<float>(32, 7));
    matrix.matmul(good_x, good_y);
    EXPECT_EQ(y[8], engine->rank() == 2 ? 8 : 10);
  });
}

TEST(DistributedErrors, NameTheRankThatGaveBadRows) {
  on_ranks(kRanks, [](const Engine& engine) {
    const Index first = engine->rank() * 4;
    const bool is_odd = engine->rank() == 2;
    const BlockMatrix good = own_band(engine);
    const auto local = [&](const BlockMatrix& matrix) {
      return [&, matrix] { DistributedMatrix::from_local(is_odd ? matrix : good, engine); };
    };
    const auto listed = [&](const std::vector<Index>& odd, bool columns = false) {
      return [&, odd, columns] {
        LocalOptions options;
        (columns ? options.block_cols : options.block_rows) =
            is_odd ? odd : std::vector{first, first + 1, first + 2, first + 3};
        DistributedMatrix::from_local(good, engine, options);
      };
    };
    EXPECT_TRUE(refuses<PatternError>("rank 2: block_rows holds 12, which is out of range",
                                      listed({8, 9, 10, 12})));
    EXPECT_TRUE(refuses<PatternError>("rank 2: block_cols holds -1", listed({-1}, true)));
    EXPECT_TRUE(refuses<PatternError>("rank 2: block_rows must ascend", listed({8, 10, 9, 11})));
    EXPECT_TRUE(refuses<ShapeError>("rank 2: block_rows has 1 entries", listed({8})));
    EXPECT_TRUE(
        refuses<PatternError>("rank 1 and rank 2 both list block row 7", listed({7, 9, 10, 11})));
    EXPECT_TRUE(refuses<PatternError>("all leave out block column 10", listed({8, 9, 11}, true)));
    EXPECT_TRUE(refuses<ArgumentError>("rank 2 asks for a float64 matrix",
                                       local(good.astype(DType::float64))));
    EXPECT_TRUE(
        refuses<ArgumentError>("rank 2 asks for a float32 matrix of 26 columns",
                               local(BlockMatrix::ones(band({8, 12}, 13, 2, 2), DType::float32))));
    EXPECT_TRUE(
        refuses<ArgumentError>("rank 2: the local matrix is transposed", local(good.transposed())));
    EXPECT_TRUE(refuses<PatternError>(
        "rank 2: a distributed matrix cannot have groups",
        local(BlockMatrix::ones(Pattern::random({8, 24}, {2, 2}, 0.5, 0, 2)))));
    const auto with_rows = [&](Index rows, Shape block) {
      return [&, rows, block] {
        DistributedMatrix::from_local(BlockMatrix::ones(Pattern::random({rows, 24}, block, 0.5)),
                                      engine);
      };
    };
    EXPECT_TRUE(refuses<ShapeError>("rank 1: the local matrix has 7 rows",
                                    with_rows(engine->rank() == 1 ? 7 : 8, {2, 2})));
    EXPECT_TRUE(refuses<ShapeError>("must be cut at multiples of 6 rows", with_rows(8, {2, 3})));
    EXPECT_TRUE(refuses<ArgumentError>("rank 2: a rank in the repartitioner's answer is 3", [&] {
      DistributedMatrix::from_local(good, engine,
                                    {.repartitioner = [&](const auto&, const Exchange&) {
                                      return std::vector(4, is_odd ? 3 : 0);
                                    }});
    }));
  });
}

TEST(DistributedErrors, OfTheRootReachTheOthers) {
  on_ranks(kRanks, [](const Engine& engine) {
    const BlockMatrix whole = BlockMatrix::ones(band({0, 12}, 12, 2, 2));
    EXPECT_TRUE(refuses<ArgumentError>("rank 1: the root has no matrix", [&] {
      DistributedMatrix::scatter(std::nullopt, engine, {.root = 1});
    }));
    EXPECT_TRUE(refuses<ArgumentError>("rank 2 asks for a matrix from root 1", [&] {
      DistributedMatrix::scatter(whole, engine, {.root = engine->rank() / 2});
    }));
    EXPECT_TRUE(refuses<ArgumentError>(
        "root is 3", [&] { DistributedMatrix::scatter(whole, engine, {.root = 3}); }));
    const Partitioner broken("broken", [](const auto&, const auto&) -> std::vector<int> {
      throw std::out_of_range("no such part");
    });
    const auto scatter = [&] {
      DistributedMatrix::scatter(whole, engine, {.partitioner = broken});
    };
    EXPECT_TRUE(engine->rank() == 0 ? refuses<std::out_of_range>("no such part", scatter)
                                    : refuses<Error>("rank 0: no such part", scatter));
    EXPECT_TRUE(refuses<FileError>("rank 0: /no/such.mtx", [&] {
      if (engine->rank() == 0) agree(*engine, "reading", [] { read("/no/such.mtx"); });
      DistributedMatrix::scatter(whole, engine);
    }));
  });
}

}  // namespace
}  // namespace tilemul::test
