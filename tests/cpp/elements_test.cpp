// Patterns as sets of elements, judged by plain arrays of flags.

#include <cmath>

#include "support/checks.hpp"

namespace tilemul::test {
namespace {

using Elements = std::vector<std::uint8_t>;

template <class Rule>
Elements elements_by(Shape shape, Index groups, const Rule& rule) {
  Elements flags;
  for (Index at = 0; at < groups * shape.area(); ++at)
    flags.push_back(rule(at, at / shape.cols % shape.rows, at % shape.cols) ? 1 : 0);
  return flags;
}

Shape random_block(Random& random) {
  constexpr std::array<Index, 7> kSides{1, 2, 3, 8, 13, 64, 70};
  return {pick(random, kSides), pick(random, kSides)};
}

TEST(Elements, RoundTripAndCombineExactly) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Shape shape{uniform(random, 0, 80), uniform(random, 0, 80)};
    const Shape block = random_block(random);
    const Index groups = uniform(random, 1, 2);
    const auto draw = [&] {
      const double density = pick(random, std::array{0.01, 0.5, 0.99, 1.0});
      return elements_by(shape, groups, [&](auto...) { return chance(random, density); });
    };
    const auto pattern_of = [&](const Elements& flags) {
      return Pattern::from_elements(Flags{flags.data(), {groups, shape.rows, shape.cols}}, block);
    };
    const Elements x = draw();
    const Elements y = draw();
    const Pattern a = pattern_of(x);
    const Pattern b = pattern_of(y);
    ASSERT_EQ(a.to_elements(), x);
    ASSERT_EQ(a.nnz(), std::ranges::count(x, 1));
    ASSERT_EQ(a.filled().with_masks(a.masks()), a);
    ASSERT_EQ(a.filled(), Pattern::from_mask(a.to_mask(), {groups, a.grid().rows, a.grid().cols},
                                             block, shape));
    ASSERT_EQ(a | b, pattern_of(elements_by(shape, groups,
                                            [&](Index at, auto...) { return x[at] + y[at] > 0; })));
    ASSERT_EQ(a & b, pattern_of(elements_by(shape, groups,
                                            [&](Index at, auto...) { return x[at] + y[at] > 1; })));
    for (const Keep keep : {Keep::lower, Keep::upper}) {
      const auto is_kept = [&](Index at, Index row, Index col) {
        return x[at] != 0 && (keep == Keep::lower ? col <= row : row <= col);
      };
      ASSERT_EQ(a.triangle(keep).to_elements(), elements_by(shape, groups, is_kept));
      ASSERT_EQ(a.triangle(keep).filled(), a.filled());
    }
  }
}

TEST(Elements, ConversionsSeeOnlyWhatIsPresent) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Shape shape{uniform(random, 1, 80), uniform(random, 1, 80)};
    Entries entries{shape};
    std::vector<double> dense(shape.area());
    Elements flags(shape.area());
    for (Index count = uniform(random, 0, pick(random, std::array{20, 20000})); count > 0;
         --count) {
      const Index at = uniform(random, 0, shape.area() - 1);
      entries.rows.push_back(static_cast<std::int32_t>(at / shape.cols));
      entries.cols.push_back(static_cast<std::int32_t>(at % shape.cols));
      dense[at] += entries.values.emplace_back(uniform(random, 0, 3));
      flags[at] = 1;
    }
    const Shape block = random_block(random);
    const BlockMatrix made =
        BlockMatrix::from_entries(entries, block, DType::float32, Cover::exact);
    const Pattern& pattern = made.pattern();
    ASSERT_EQ(pattern,
              Pattern::from_elements(Flags{flags.data(), {shape.rows, shape.cols}}, block));
    ASSERT_EQ(pattern, Pattern::from_elements(entries, block));

    const Tensor values(made.dtype(), made.values().shape, elements_of(made.values()));
    fill_absent(values, pattern, NAN);
    const BlockMatrix matrix(pattern, values.view());
    ASSERT_EQ(elements_of(matrix.to_dense().view()), dense);
    ASSERT_EQ(elements_of(matrix.with_pattern(pattern.filled()).values()),
              elements_of(made.values()));
    ASSERT_EQ(elements_of(matrix.diagonal().view()), elements_of(made.diagonal().view()));
    const BlockMatrix single = BlockMatrix::from_entries(matrix.to_entries(), {1, 1});
    ASSERT_EQ(single.pattern().to_elements(), flags);
    ASSERT_EQ(elements_of(single.to_dense().view()), dense);
  }
}

TEST(Elements, ExactBuildersFollowTheirRules) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Index length = uniform(random, 0, 150);
    const Shape block = random_block(random);
    const Index m = uniform(random, 1, 90);
    const Index n = uniform(random, 0, 90);
    const auto check = [&](const Pattern& exact, const Pattern& whole, const auto& sees) {
      const Elements flags =
          elements_by({length, length}, 1, [&](Index, Index i, Index j) { return sees(i, j); });
      EXPECT_EQ(exact, Pattern::from_elements(Flags{flags.data(), {length, length}}, block));
      EXPECT_EQ(exact.filled(), whole);
    };
    using namespace patterns;
    check(causal(length, block), window(length, block, {.after = 0}),
          [](Index i, Index j) { return j <= i; });
    check(window(length, block, {m, n}, Cover::exact), window(length, block, {m, n}),
          [&](Index i, Index j) { return i - m <= j && j <= i + n; });
    check(global_tokens(length, block, n, Cover::exact), global_tokens(length, block, n),
          [&](Index i, Index j) { return i < n || j < n; });
    check(strided(length, block, m, Cover::exact), strided(length, block, m),
          [&](Index i, Index j) { return (i - j) % m == 0; });
    check(bigbird(length, block, {m, n, 0, 0, Cover::exact}), bigbird(length, block, {m, n, 0}),
          [&](Index i, Index j) { return std::abs(i - j) <= m || i < n || j < n; });
  }
}

TEST(Elements, AMaskTakesABitForEachElementOfAPartialBlock) {
  const Pattern causal = patterns::causal(4096, {64, 64});
  EXPECT_EQ(causal.nnz(), 4096 * 4097 / 2);
  // After a flag for each of the 2,080 blocks.
  EXPECT_EQ(causal.masks().size(), 33U + 64 * 64 * 64 / 64);
  EXPECT_TRUE(causal.filled().masks().empty());
  EXPECT_TRUE(refuses<PatternError>("64 are partial need 33032", [&] {
    static_cast<void>(causal.with_masks(causal.masks().first(100)));
  }));
}

TEST(Elements, ASavedPlanKeepsItsMasks) {
  const Plan plan({Op::sampled, patterns::causal(50, {8, 8})});
  const std::string bytes = plan.to_bytes();
  EXPECT_TRUE(bytes.starts_with("tilemul plan\n\2"));
  EXPECT_EQ(Plan::from_bytes(bytes).problem(), plan.problem());
  EXPECT_TRUE(Plan({Op::sampled, plan.problem().pattern.filled()})
                  .to_bytes()
                  .starts_with("tilemul plan\n\1"));
}

}  // namespace
}  // namespace tilemul::test
