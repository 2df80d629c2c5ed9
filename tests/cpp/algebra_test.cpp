#include "tilemul/algebra.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support/tensor.hpp"

namespace tilemul::test {
namespace {

constexpr std::array<Index, 9> kSides{1, 1, 2, 3, 3, 4, 5, 9, 67};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A matrix element by element. Values are small integers, so that every type holds their sums.
struct Plain {
  explicit Plain(Shape sides) : shape(sides), elements(sides.area()) {}

  explicit Plain(const BlockMatrix& matrix) : Plain(matrix.shape()) {
    const Entries entries = matrix.to_entries();
    for (std::size_t i = 0; i < entries.values.size(); ++i)
      at(entries.rows[i], entries.cols[i]) = entries.values[i];
  }

  std::optional<double>& at(Index row, Index col) { return elements[row * shape.cols + col]; }

  Shape shape;
  std::vector<std::optional<double>> elements;
};

/// Its values end at a guard page, and may hold NaN where they must be ignored.
struct Sample {
  Sample(Random& random, Shape shape, Shape block, bool has_infinities = false)
      : is_transposed(chance(random, 0.3)),
        pattern(random_pattern(random, is_transposed ? shape.transposed() : shape,
                               is_transposed ? block.transposed() : block)),
        values(pick(random, kAllDTypes),
               {pattern.num_blocks(), pattern.block().rows, pattern.block().cols},
               chance(random, 0.7) ? Strides::row_major : pick(random, kAllStrides)) {
    const std::vector<double> present = elements_of(BlockMatrix::ones(pattern).values());
    const double fill = chance(random, 0.5) ? 0 : std::nan("");
    for (Index at = 0; at < std::ssize(present); ++at) {
      const bool is_infinite = has_infinities && chance(random, 0.02);
      const double value = is_infinite ? kInfinity : static_cast<double>(uniform(random, -2, 2));
      values.set(at, present[at] == 0 ? fill : value);
    }
  }

  static Pattern random_pattern(Random& random, Shape shape, Shape block) {
    const Pattern whole = Pattern::random(shape, block, chance(random, 0.3) ? 1 : 0.4, random());
    return chance(random, 0.5) ? whole : with_random_masks(whole, random);
  }

  [[nodiscard]] BlockMatrix matrix() const {
    const BlockMatrix stored(pattern, ConstView(values.view()));
    return is_transposed ? stored.transposed() : stored;
  }

  bool is_transposed;
  Pattern pattern;
  Tensor values;
};

Shape any_shape(Random& random) { return {uniform(random, 1, 24), uniform(random, 1, 24)}; }

Shape any_block(Random& random) {
  const Index side = pick(random, kSides);
  return {side, side < 9 && chance(random, 0.6) ? side : pick(random, kSides)};
}

void expect_same(const BlockMatrix& result, const Plain& expected) {
  const Plain found(result);
  ASSERT_EQ(found.shape, expected.shape);
  Index not_zero = 0;
  for (std::size_t i = 0; i < found.elements.size(); ++i) {
    const double wanted = expected.elements[i].value_or(0);
    not_zero += wanted != 0 ? 1 : 0;
    if (std::isnan(wanted) && std::isnan(found.elements[i].value_or(0))) continue;
    ASSERT_EQ(found.elements[i], expected.elements[i]) << "element " << i;
  }
  const auto is_not_zero = [](double value) { return value != 0; };
  EXPECT_EQ(std::ranges::count_if(elements_of(result.values()), is_not_zero), not_zero);
}

TEST(Algebra, SumsAndProductsOfElementsAreExact) {
  Random random(1);
  for (int trial = 0; trial < 150; ++trial) {
    const Shape shape = any_shape(random);
    const Shape block = any_block(random);
    const Sample a(random, shape, block, true);
    const Sample b(random, shape, chance(random, 0.5) ? block : any_block(random));
    const Plain x(a.matrix());
    const Plain y(b.matrix());
    Plain difference(shape);
    Plain product(shape);
    for (Index i = 0; i < shape.area(); ++i) {
      const auto first = x.elements[i];
      const auto second = y.elements[i];
      if (first || second) difference.elements[i] = first.value_or(0) - second.value_or(0);
      if (first && second) product.elements[i] = *first * *second;
    }
    expect_same(subtract(a.matrix(), b.matrix()), difference);
    expect_same(add(a.matrix(), scale(b.matrix(), -1, DType::float32)), difference);
    expect_same(multiply_elements(a.matrix(), b.matrix()), product);
  }
}

TEST(Algebra, SparseProductsMultiplyOnlyWhatExists) {
  Random random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = any_shape(random);
    const Index depth = uniform(random, 1, 24);
    const Shape block = any_block(random);
    const bool has_infinities = chance(random, 0.3);
    const Sample a(random, {shape.rows, depth}, block, has_infinities);
    const Sample b(random, {depth, shape.cols},
                   chance(random, 0.6) ? block.transposed() : any_block(random), has_infinities);
    Plain x(a.matrix());
    Plain y(b.matrix());
    Plain expected(shape);
    for (Index i = 0; i < shape.rows; ++i) {
      for (Index k = 0; k < depth; ++k) {
        for (Index j = 0; x.at(i, k) && j < shape.cols; ++j) {
          if (y.at(k, j))
            expected.at(i, j) = expected.at(i, j).value_or(0) + *x.at(i, k) * *y.at(k, j);
        }
      }
    }
    expect_same(matmul(a.matrix(), b.matrix()), expected);
  }
}

TEST(Algebra, OtherLayoutsHoldTheSameElements) {
  Random random(3);
  for (int trial = 0; trial < 100; ++trial) {
    const Sample sample(random, any_shape(random), any_block(random), true);
    Plain expected(sample.matrix());
    const BlockMatrix stored = untransposed(sample.matrix());
    ASSERT_FALSE(stored.is_transposed());
    expect_same(on_pattern(stored, reblocked(stored.pattern(), any_block(random))), expected);

    const Index first = uniform(random, 0, expected.shape.rows);
    const CompressedRows rows = compressed_rows(stored, {first, expected.shape.rows});
    const std::vector<double> values = elements_of(rows.values.view());
    Plain found(expected.shape);
    for (Index row = 0; row + 1 < std::ssize(rows.indptr); ++row) {
      for (Index at = rows.indptr[row]; at < rows.indptr[row + 1]; ++at)
        found.at(first + row, rows.indices[at]) = values[at];
    }
    std::fill_n(expected.elements.begin(), first * expected.shape.cols, std::nullopt);
    EXPECT_EQ(found.elements, expected.elements);
  }
}

TEST(Algebra, ScalingSumsAndDiagonals) {
  Random random(4);
  for (int trial = 0; trial < 100; ++trial) {
    const Shape shape = any_shape(random);
    const Sample sample(random, shape, any_block(random));
    const Index offset = uniform(random, -25, 25);
    const Tensor factors(DType::float64, {shape.rows, shape.cols}, pick(random, kAllStrides));
    Plain plain(sample.matrix());
    Plain scaled(shape);
    std::vector<double> sums(shape.rows);
    std::vector<double> on_diagonal;
    for (Index i = 0; i < shape.rows; ++i) {
      for (Index j = 0; j < shape.cols; ++j) {
        const auto factor = static_cast<double>(i + 2 * j);
        factors.set(i * shape.cols + j, plain.at(i, j) ? factor : kInfinity);
        if (plain.at(i, j)) scaled.at(i, j) = std::abs(*plain.at(i, j)) * factor;
        sums[i] += plain.at(i, j).value_or(0);
        if (j - i == offset) on_diagonal.push_back(plain.at(i, j).value_or(0));
      }
    }
    expect_same(scale(absolute(sample.matrix()), ConstView(factors.view())), scaled);
    EXPECT_EQ(elements_of(row_sums(sample.matrix()).view()), sums);
    EXPECT_EQ(elements_of(diagonal(sample.matrix(), offset).view()), on_diagonal);
  }
}

TEST(Algebra, RowsThatSpanManyWindows) {
  constexpr Index kCols = Index{1} << 24;
  for (const Index side : {1, 2}) {
    for (const std::int32_t step : {401, 1'000'003}) {
      Entries entries{.shape = {2, kCols}};
      for (std::int32_t col = 0; col < kCols; col += step) {
        entries.rows.push_back(col % 2);
        entries.cols.push_back(col);
        entries.values.push_back(col);
      }
      const BlockMatrix b =
          BlockMatrix::from_entries(entries, {side, side}, DType::float64, Cover::exact);
      const BlockMatrix a = BlockMatrix::ones(Pattern::random({1, 2}, {side, side}, 1));
      const Entries sum = matmul(a, b).to_entries();
      EXPECT_EQ(sum.cols, entries.cols);
      EXPECT_EQ(sum.values, entries.values);
    }
  }
}

TEST(Algebra, RefusesWhatDoesNotFit) {
  const BlockMatrix w = BlockMatrix::ones(Pattern::random({8, 6}, {2, 2}, 1));
  EXPECT_THROW(add(w, w.transposed()), ShapeError);
  EXPECT_THROW(matmul(w, w), ShapeError);
  EXPECT_THROW(compressed_rows(w, {0, 9}), ShapeError);
  EXPECT_THROW(on_pattern(w, Pattern::random({6, 8}, {2, 2}, 1)), PatternError);
  constexpr Index kNeeded = 16 * (4 * 8 + 4);
  const auto plan = [&](Index most) {
    return SparseProduct(w.pattern(), w.pattern(), {.transpose_b = true, .max_bytes = most});
  };
  EXPECT_THROW(plan(kNeeded - 1), ShapeError);
  EXPECT_EQ(plan(kNeeded).run(w, w.transposed()).pattern().nnz(), 64);
  EXPECT_THROW((void)plan(kNeeded).run(w, w), ArgumentError);
}

}  // namespace
}  // namespace tilemul::test
