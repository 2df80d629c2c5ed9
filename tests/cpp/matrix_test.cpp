#include <cmath>
#include <map>
#include <random>
#include <set>

#include "matrix/support.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

using Values = std::vector<double>;
using Mask = std::vector<std::uint8_t>;

TEST(Pattern, FromMaskListsBlocksGroupAfterGroup) {
  const Mask mask{0, 1, 0, 0, 7, 1, 0, 1};
  const Pattern pattern = Pattern::from_mask(mask, {2, 2, 2}, {3, 4}, Shape{5, 8});
  EXPECT_EQ(pattern, Pattern::from_bsr({0, 1, 1, 3, 4}, {1, 0, 1, 1}, {3, 4}, {5, 8}, 2));
  EXPECT_EQ(pattern.density(), 0.5);
  EXPECT_EQ(pattern.to_mask(), (Mask{0, 1, 0, 0, 1, 1, 0, 1}));
}

TEST(Pattern, ComparesByContent) {
  const Pattern a = Pattern::random({64, 64}, {4, 4}, 0.3, 1);
  EXPECT_EQ(a, Pattern::random({64, 64}, {4, 4}, 0.3, 1));
  EXPECT_EQ(a.hash(), Pattern::random({64, 64}, {4, 4}, 0.3, 1).hash());
  EXPECT_NE(a, Pattern::random({64, 64}, {4, 4}, 0.3, 2));
  EXPECT_NE(a, Pattern::random({64, 63}, {4, 4}, 0.3, 1));
  EXPECT_NE(a, Pattern::random({64, 64}, {4, 4}, 0.3, 1, 1));
}

TEST(Pattern, RandomStoresTheNearestCountUniformly) {
  for (const double density : {0.0, 0.25, 0.75, 1.0}) {
    std::vector<double> times_stored(20);
    for (std::uint64_t seed = 0; seed < 2000; ++seed) {
      const Pattern pattern = Pattern::random({4, 5}, {1, 1}, density, seed);
      ASSERT_EQ(pattern.num_blocks(), density * 20);
      const Mask mask = pattern.to_mask();
      for (std::size_t i = 0; i < mask.size(); ++i) times_stored[i] += mask[i];
    }
    // Five standard deviations.
    for (const double times : times_stored) EXPECT_NEAR(times, 2000 * density, 100);
  }
}

TEST(Pattern, UnionAndIntersection) {
  const Pattern a = Pattern::from_mask(Mask{1, 1, 0, 0}, {2, 2}, {2, 2});
  const Pattern b = Pattern::from_mask(Mask{0, 1, 1, 0}, {2, 2}, {2, 2});
  EXPECT_EQ((a | b).to_mask(), (Mask{1, 1, 1, 0}));
  EXPECT_EQ((a & b).to_mask(), (Mask{0, 1, 0, 0}));
  EXPECT_TRUE(refuses<PatternError>("same shape", [&] {
    return a | Pattern::random({4, 4}, {1, 1}, 1);
  }));
}

TEST(BlockMatrix, DenseRoundTripWithRaggedEdges) {
  const Values elements{1, 0, 2, 0, 0, 0, 0, 0, 3};
  const BlockMatrix matrix =
      BlockMatrix::from_dense(Tensor(DType::float32, {3, 3}, elements).view(), {2, 2});
  EXPECT_EQ(matrix.pattern().to_mask(), (Mask{1, 1, 0, 1}));
  EXPECT_EQ(elements_of(matrix.values()), (Values{1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0}));
  EXPECT_EQ(elements_of(matrix.to_dense().view()), elements);
  EXPECT_EQ(elements_of(matrix.transposed().to_dense().view()),
            (Values{1, 0, 0, 0, 0, 0, 2, 0, 3}));
  EXPECT_EQ(elements_of(matrix.diagonal().view()), (Values{1, 0, 3}));
}

TEST(BlockMatrix, CopiesClearThePadding) {
  const Tensor values(DType::float64, {1, 2, 2}, {1, 9, 2, 9});
  const BlockMatrix matrix(Pattern::from_bsr({0, 1}, {1}, {2, 2}, {2, 3}), values.view());
  EXPECT_EQ(elements_of(matrix.astype(DType::float16).values()), (Values{1, 0, 2, 0}));
  const BlockMatrix full = matrix.transposed().with_pattern(Pattern::random({2, 3}, {2, 2}, 1));
  EXPECT_EQ(elements_of(full.values()), (Values{0, 0, 0, 0, 1, 0, 2, 0}));
  EXPECT_EQ(full.shape(), (Shape{3, 2}));
}

TEST(BlockMatrix, EntriesAreSortedSummedAndKeepZeros) {
  const Entries entries{{2, 6}, {0, 1, 0, 1}, {3, 0, 3, 5}, {2, 7, 3, 0}};
  const BlockMatrix matrix = BlockMatrix::from_entries(entries, {2, 2});
  EXPECT_EQ(matrix.pattern().to_mask(), (Mask{1, 1, 1}));
  EXPECT_EQ(elements_of(matrix.values()), (Values{0, 0, 7, 0, 0, 5, 0, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(refuses<PatternError>("(2, 0)", [] {
    BlockMatrix::from_entries({{2, 2}, {2}, {0}, {1}}, {1, 1});
  }));
  EXPECT_TRUE(refuses<DTypeError>("too large for float16", [] {
    BlockMatrix::from_entries({{1, 1}, {0}, {0}, {1e6}}, {1, 1}, DType::float16);
  }));
}

// Few places, so that there are repeats, spread over a shape of any size.
Entries scattered(Shape shape, int count) {
  std::mt19937 random(count);
  const auto index_below = [&](Index side) {
    return static_cast<std::int32_t>(random() % 400 * std::max<Index>(side / 400, 1) % side);
  };
  Entries entries{shape};
  for (int i = 0; i < count; ++i) {
    entries.rows.push_back(index_below(shape.rows));
    entries.cols.push_back(index_below(shape.cols));
    entries.values.push_back(std::ldexp(1.0 + static_cast<double>(random()), i % 60));
  }
  return entries;
}

TEST(BlockMatrix, EntriesInAnyOrderAreSummedInTheirOwn) {
  for (const Shape shape : {Shape{1, 900}, {300, 300}, {2000, 7}, {400000, 200000000}}) {
    for (const int count : {50, 40000}) {
      const Entries entries = scattered(shape, count);
      std::map<std::pair<Index, Index>, double> expected;
      for (int i = 0; i < count; ++i)
        expected[{entries.rows[i], entries.cols[i]}] += entries.values[i];
      for (const Shape block : {Shape{1, 1}, {3, 1}, {1, 5}, {3, 2}}) {
        const Entries stored = BlockMatrix::from_entries(entries, block).to_entries();
        std::map<std::pair<Index, Index>, double> found;
        for (std::size_t i = 0; i < stored.values.size(); ++i) {
          if (stored.values[i] != 0) found[{stored.rows[i], stored.cols[i]}] = stored.values[i];
        }
        EXPECT_TRUE(found == expected) << concat(shape, " in ", block, ", ", count, " entries");
      }
    }
  }
}

TEST(BlockChoice, CountsTheBlocksOfAVeryWideMatrix) {
  for (const Index cols : {Index{400} << 14, kMaxSide}) {
    const Entries entries = scattered({100, cols}, 3000);
    for (const BlockCandidate& candidate : block_candidates(entries)) {
      std::set<std::pair<Index, Index>> blocks;
      for (std::size_t i = 0; i < entries.rows.size(); ++i) {
        blocks.emplace(entries.rows[i] / candidate.block.rows,
                       entries.cols[i] / candidate.block.cols);
      }
      EXPECT_EQ(candidate.num_blocks, std::ssize(blocks));
    }
  }
}

TEST(BlockChoice, SkipsOnlySidesThatCannotWin) {
  for (const Index side : {1, 2, 5, 8, 32}) {
    for (const double density : {0.01, 0.2, 0.7}) {
      const Entries entries =
          BlockMatrix::ones(Pattern::random({320, 320}, {side, side}, density)).to_entries();
      for (const Workload& workload : {Workload{}, {DType::float32, 1}, {DType::bfloat16, 256}}) {
        const std::vector<BlockCandidate> all = block_candidates(entries, workload);
        EXPECT_EQ(choose_block(entries, workload),
                  std::ranges::min(all, {}, &BlockCandidate::estimated_time).block);
      }
    }
  }
}

// The upper rows hold `share` of the entries, in blocks of 4; the others hold single elements.
Entries partly_blocked(Index upper_rows, double share) {
  constexpr Index kSide = 192 * 512;
  const auto part = [](Index rows, Index side, double entries) {
    const double density = 1.1e6 * entries / real(rows * kSide);
    return BlockMatrix::ones(Pattern::random({rows, kSide}, {side, side}, density)).to_entries();
  };
  Entries all = part(upper_rows, 4, share);
  const Entries lower = part(kSide - upper_rows, 1, 1 - share);
  all.shape = {kSide, kSide};
  for (const std::int32_t row : lower.rows)
    all.rows.push_back(row + static_cast<std::int32_t>(upper_rows));
  all.cols.insert(all.cols.end(), lower.cols.begin(), lower.cols.end());
  all.values.resize(all.rows.size(), 1);
  return all;
}

TEST(BlockChoice, JudgesALargeMatrixByAllOfItsRows) {
  EXPECT_EQ(choose_block(partly_blocked(90'000, 0.999)), (Shape{4, 4}));
  EXPECT_EQ(choose_block(partly_blocked(30'000, 0.3)), (Shape{1, 1}));
  // A sample that took these few long rows whole would hold little else.
  EXPECT_EQ(choose_block(partly_blocked(64, 0.5)), (Shape{1, 1}));
}

TEST(Divider, IsExactAroundMultiplesUpToTheLongestSide) {
  for (std::int32_t divisor = 1; divisor <= kMaxBlockSide; ++divisor) {
    const Divider divide(divisor);
    const auto most = static_cast<std::int32_t>(kMaxSide);
    const std::int32_t top = most / divisor * divisor;
    for (const std::int32_t value : {0, divisor - 1, divisor, top - 1, top, most})
      ASSERT_EQ(divide(value), value / divisor);
  }
}

Entries poisson(std::int32_t side, int dimensions) {
  const auto size = static_cast<std::int32_t>(std::pow(side, dimensions));
  Entries entries{{size, size}};
  for (std::int32_t row = 0; row < size; ++row) {
    std::vector<std::int32_t> cols{row};
    for (std::int32_t step = 1; step < size; step *= side) {
      if (row / step % side > 0) cols.push_back(row - step);
      if (row / step % side < side - 1) cols.push_back(row + step);
    }
    std::ranges::sort(cols);
    entries.rows.insert(entries.rows.end(), cols.size(), row);
    entries.cols.insert(entries.cols.end(), cols.begin(), cols.end());
  }
  entries.values.resize(entries.rows.size(), 1);
  return entries;
}

TEST(BlockChoice, LeavesAPoissonMatrixUnfilled) {
  for (const Entries& entries : {poisson(100, 2), poisson(700, 2), poisson(30, 3)}) {
    EXPECT_EQ(choose_block(entries), (Shape{1, 1}));
    EXPECT_EQ(choose_block(entries, {DType::float64, 1}), (Shape{1, 1}));
  }
}

TEST(BlockChoice, FindsTheBlocksThatAreThere) {
  for (const Index side : {1, 3, 4, 6}) {
    const Entries entries =
        BlockMatrix::ones(Pattern::random({1200, 1200}, {side, side}, 0.03)).to_entries();
    EXPECT_EQ(choose_block(entries), (Shape{side, side}));
    for (const BlockCandidate& candidate : block_candidates(entries)) {
      EXPECT_EQ(candidate.num_blocks,
                BlockMatrix::from_entries(entries, candidate.block).pattern().num_blocks());
      EXPECT_EQ(candidate.fill == 1, side % candidate.block.rows == 0);
    }
  }
}

}  // namespace
}  // namespace tilemul::test
