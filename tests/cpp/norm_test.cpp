#include <cmath>
#include <numeric>

#include "support/checks.hpp"
#include "support/numbers.hpp"

namespace tilemul::test {
namespace {

using Floats = std::vector<float>;

Floats waves(Index count, double pace, double middle) {
  Floats all(count);
  for (Index i = 0; i < count; ++i) all[i] = static_cast<float>(middle + std::sin(pace * real(i)));
  return all;
}

void check_norm(const Target& target, Index length, bool centres, bool has_extras) {
  constexpr Index kRows = 70;
  const Dims shape{2, kRows / 2, length};
  // Far from zero, where the mean of the squares less the squared mean would lose every digit.
  const Floats x = waves(kRows * length, 0.7, 100);
  const Floats addend = waves(kRows * length, 1.9, 0);
  const Floats weight = waves(length, 0.3, 2);
  const Floats bias = waves(length, 1.1, 0);
  Floats sum(x.size());
  Floats out(x.size());
  NormOptions options{.epsilon = 0.01, .centres = centres};
  if (has_extras) {
    options.bias = ConstView(bias.data(), {length});
    options.residual = Residual{{addend.data(), shape}, {sum.data(), shape}};
  }
  normalize({x.data(), shape}, {weight.data(), {length}}, {out.data(), shape}, options, target);
  for (Index first = 0; first < std::ssize(x); first += length) {
    std::vector<double> row(x.begin() + first, x.begin() + first + length);
    for (Index i = 0; has_extras && i < length; ++i)
      ASSERT_EQ(sum[first + i], row[i] = x[first + i] + addend[first + i]);
    const double mean = centres ? std::reduce(row.begin(), row.end()) / real(length) : 0;
    double variance = 0;
    for (const double each : row) variance += (each - mean) * (each - mean) / real(length);
    for (Index i = 0; i < length; ++i) {
      const double scaled = (row[i] - mean) / std::sqrt(variance + 0.01) * weight[i];
      ASSERT_NEAR(out[first + i], scaled + (has_extras ? bias[i] : 0), 3e-4) << length;
    }
  }
}

TEST(Norm, EqualsItsDefinitionOnEveryInstructionSet) {
  for (const Isa isa : available_isas()) {
    for (const Index length : {1, 3, 16, 37, 768}) {
      for (const int flags : {0, 1, 2, 3})
        check_norm(Target::cpu(2, isa), length, flags % 2 == 1, flags >= 2);
    }
  }
}

TEST(Norm, RefusesWhatItCannotRead) {
  Floats x(12);
  Floats out(12);
  const std::vector<double> doubles(4);
  const ConstView rows(x.data(), {3, 4});
  const ConstView weight(x.data(), {4});
  const View to(out.data(), {3, 4});
  EXPECT_THROW(normalize(rows, {x.data(), {3}}, to), ShapeError);
  EXPECT_THROW(normalize(rows, {doubles.data(), {4}}, to), DTypeError);
  EXPECT_THROW(normalize({x.data(), {3, 4}, {1, 3}}, weight, to), ArgumentError);
  EXPECT_THROW(normalize(rows, weight, {x.data(), {3, 4}}), ArgumentError);
  EXPECT_THROW(normalize(rows, weight, to, {.residual = Residual{rows, to}}), ArgumentError);
  EXPECT_THROW(normalize(rows, weight, to, {.epsilon = -1}), ArgumentError);
  EXPECT_NO_THROW(normalize({x.data(), {3, 0}}, {x.data(), {0}}, {out.data(), {3, 0}}));
}

}  // namespace
}  // namespace tilemul::test
