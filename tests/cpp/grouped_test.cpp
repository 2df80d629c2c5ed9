// What a grouped product and its gradient mean, on every back end.

#include "tilemul/grouped.hpp"

#include <cmath>
#include <numeric>

#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

using Sizes = std::vector<Index>;

// Groups of these sizes, and `tail` rows after them.
struct Case {
  Sizes sizes;
  Shape sides;
  Index tail = 0;
  Strides x = Strides::row_major;
  Strides w = Strides::row_major;
  Strides out = Strides::row_major;
  /// As stored; without it, the experts are dense.
  std::optional<Pattern> pattern{};
  bool transposed = false;
  bool has_bias = false;
  bool has_infinity = false;

  [[nodiscard]] Index experts() const { return std::ssize(sizes); }
  [[nodiscard]] Index rows() const { return std::reduce(sizes.begin(), sizes.end()) + tail; }
  [[nodiscard]] Sizes ends() const {
    Sizes totals(sizes.size());
    std::partial_sum(sizes.begin(), sizes.end(), totals.begin());
    return totals;
  }
  [[nodiscard]] Dims weights_shape() const {
    if (!pattern) return {experts(), sides.rows, sides.cols};
    return values_shape(pattern->groups() ? Dims{} : Dims{experts()}, *pattern);
  }

  // Calls body(expert, k, n, position among the weights) for each element that exists.
  template <class Body>
  void for_each_weight(const Body& body) const {
    for (Index at = 0; !pattern && at < experts() * sides.area(); ++at)
      body(at / sides.area(), at % sides.area() / sides.cols, at % sides.cols, at);
    if (!pattern) return;
    const std::vector<bool> present = present_values(*pattern);
    const Shape block = pattern->block();
    for (Index copy = 0; copy < (pattern->groups() ? 1 : experts()); ++copy) {
      for_each_block(*pattern, [&](const BlockPlace& place) {
        for (Index i = 0; i < block.area(); ++i) {
          const Index at = place.number * block.area() + i;
          const Shape stored{place.row + i / block.cols, place.col + i % block.cols};
          const auto [k, n] = transposed ? stored.transposed() : stored;
          if (present[at]) body(copy + place.group, k, n, copy * std::ssize(present) + at);
        }
      });
    }
  }
};

// Sums in double precision, with a roundoff of the sum's type for each term.
class Sums {
 public:
  explicit Sums(Index count) : values_(count), magnitudes_(count), terms_(count) {}

  void add(Index at, double term) {
    values_[at] += term;
    magnitudes_[at] += std::abs(term);
    ++terms_[at];
  }
  [[nodiscard]] Expected stored_as(DType dtype) const {
    Expected expected{values_, magnitudes_};
    for (std::size_t at = 0; at < terms_.size(); ++at)
      expected.tolerances[at] *= 2 * (terms_[at] + 1) * roundoff(sum_type(dtype));
    add_rounding(expected, dtype);
    return expected;
  }

 private:
  std::vector<double> values_;
  std::vector<double> magnitudes_;
  std::vector<double> terms_;
};

// Integers where a target runs.
class PlacedEnds {
 public:
  template <class Integer>
  PlacedEnds(const std::vector<Integer>& ends, const Target& target)
      : ends_(std::span<const Integer>(ends)) {
    if (!target.gpu) return;
    const auto bytes = static_cast<Index>(bytes_of(ends));
    memory_ = Array::uninitialized_on_cuda(DType::float16, {bytes / 2}, target.gpu->device);
    copy_bytes(memory_->view().data, ends.data(), bytes);
    ends_.data = memory_->view().data;
    ends_ = ends_.on_cuda(target.gpu->device);
  }
  [[nodiscard]] const GroupEnds& get() const { return ends_; }

 private:
  GroupEnds ends_;
  std::optional<Array> memory_;
};

class Grouped : public OnEachBackendAndType {
 protected:
  struct Operands {
    Tensor x;
    Tensor w;
    Tensor bias;
    Tensor dy;
  };

  // Whatever must not be read holds NaN: absent weights, idle experts, and the rows of the tail.
  Operands operands_for(const Case& given) {
    const auto [depth, cols] = given.sides;
    Operands made{{dtype(), {given.rows(), depth}, given.x},
                  {dtype(), given.weights_shape(), given.w},
                  {dtype(), {given.experts(), cols}, given.out},
                  {dtype(), {given.rows(), cols}, given.out}};
    const auto normal = [&] { return std::normal_distribution()(random); };
    for (Index at = 0; at < (given.rows() - given.tail) * depth; ++at) made.x.set(at, normal());
    for (Index at = 0; at < (given.rows() - given.tail) * cols; ++at) made.dy.set(at, normal());
    made.bias.randomize(random);
    given.for_each_weight([&](Index expert, Index, Index, Index at) {
      if (given.sizes[expert] > 0) made.w.set(at, normal());
    });
    if (given.has_infinity) made.x.set(depth + 1, std::numeric_limits<double>::infinity());
    return made;
  }

  static Tensor multiply(const Case& given, const Operands& operands, const GroupEnds& ends,
                         const Target& where) {
    const Tensor out(dtype(), {given.rows(), given.sides.cols}, given.out);
    on(where, [&](Mirror& there) {
      const ConstView values = there(operands.w);
      Experts w = values;
      if (given.pattern) {
        const BlockMatrix stored(*given.pattern, values);
        w = given.transposed ? stored.transposed() : stored;
      }
      const auto bias =
          given.has_bias ? std::optional<ConstView>(there(operands.bias)) : std::nullopt;
      grouped_matmul(there(operands.x), w, ends, there(out), bias, where);
    });
    return out;
  }

  static Tensor differentiate(const Case& given, const Operands& operands, const GroupEnds& ends,
                              const Target& where) {
    const Tensor out(dtype(), given.weights_shape(), given.w);
    on(where, [&](Mirror& there) {
      grouped_matmul_grad(there(given.transposed ? operands.dy : operands.x),
                          there(given.transposed ? operands.x : operands.dy), ends, there(out),
                          given.pattern, where);
    });
    return out;
  }

  // `given_ends` stand in for the case's own.
  testing::AssertionResult is_right(const Case& given, const GroupEnds* given_ends = nullptr) {
    const Operands operands = operands_for(given);
    const Sizes ends = given.ends();
    const Index depth = given.sides.rows;
    const Index cols = given.sides.cols;
    const std::vector<double> x = operands.x.elements();
    const std::vector<double> w = operands.w.elements();
    const std::vector<double> dy = operands.dy.elements();
    const std::vector<double> bias = operands.bias.elements();
    Sums y(given.rows() * cols);
    Sums dw(std::ssize(w));
    given.for_each_weight([&](Index expert, Index k, Index n, Index at) {
      for (Index row = ends[expert] - given.sizes[expert]; row < ends[expert]; ++row) {
        y.add(row * cols + n, x[row * depth + k] * w[at]);
        dw.add(at, x[row * depth + k] * dy[row * cols + n]);
      }
    });
    for (Index expert = 0, at = 0; given.has_bias && expert < given.experts(); ++expert) {
      for (; at < ends[expert] * cols; ++at) y.add(at, bias[expert * cols + at % cols]);
    }

    const PlacedEnds placed(ends, target());
    const GroupEnds& used = given_ends == nullptr ? placed.get() : *given_ends;
    for (const bool is_gradient : {false, true}) {
      const Tensor out = (is_gradient ? differentiate : multiply)(given, operands, used, target(3));
      auto result = matches(out.view(), (is_gradient ? dw : y).stored_as(dtype()));
      if (!out.gaps_are_untouched()) result = testing::AssertionFailure() << "a gap was written";
      if (!result) {
        return result << (is_gradient ? " in the gradient of " : " in the product of ")
                      << concat(given.sides, ", strides ", static_cast<int>(given.w));
      }
    }
    return testing::AssertionSuccess();
  }

  static bool is_on_gpu() { return target().gpu.has_value(); }

  Random random{1};
};

TEST_P(Grouped, AWorkedExample) {
  const Tensor x(dtype(), {4, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor w(dtype(), {3, 2, 1}, {1, 10, 9, 9, -1, 2});
  const Tensor bias(dtype(), {3, 1}, {100, 9, 50});
  const Tensor out(dtype(), {4, 1});
  const Tensor gradient(dtype(), {3, 2, 1});
  const Tensor dy(dtype(), {4, 1}, {2, 1, -1, 9});
  // On the host, wherever the product runs.
  const std::vector<std::int32_t> numbers{1, 1, 3};
  const GroupEnds ends(numbers);
  on(target(), [&](Mirror& there) {
    grouped_matmul(there(x), ConstView(there(w)), ends, there(out), there(bias), target());
    grouped_matmul_grad(there(x), there(dy), ends, there(gradient), {}, target());
  });
  EXPECT_EQ(out.elements(), (std::vector<double>{121, 55, 57, 0}));
  EXPECT_EQ(gradient.elements(), (std::vector<double>{2, 4, 0, 0, -2, -2}));
}

TEST_P(Grouped, DenseExpertsAroundEachKernelsTiles) {
  const Sizes sizes = is_on_gpu() ? Sizes{1, 0, 17, 3} : Sizes{1, 2, 0, 3, 4, 5, 7, 16, 17, 33, 50};
  for (const Shape sides : {Shape{1, 1}, {1, 19}, {21, 1}, {32, 16}, {67, 83}}) {
    for (const Strides layout : {Strides::row_major, Strides::column_major}) {
      ASSERT_TRUE(is_right({.sizes = sizes, .sides = sides, .tail = 2, .w = layout}));
    }
  }
}

TEST_P(Grouped, AnyStridesAndABias) {
  for (const Strides strides : kAllStrides) {
    for (const Sizes& sizes : {Sizes{0, 2, 1}, Sizes{19, 0, 3}}) {
      ASSERT_TRUE(is_right({sizes, {40, 24}, 1, strides, strides, strides, {}, false, true}));
    }
  }
}

TEST_P(Grouped, LongSumsAndLargeGroups) {
  for (const Strides layout : {Strides::row_major, Strides::column_major}) {
    ASSERT_TRUE(is_right({.sizes = {270, 3}, .sides = {8, 24}, .w = layout, .has_bias = true}));
    ASSERT_TRUE(is_right({.sizes = {9, 2}, .sides = {18, 264}, .w = layout}));
    if (is_on_gpu()) continue;
    ASSERT_TRUE(is_right({.sizes = {1, 5}, .sides = {4200, 5}, .w = layout}));
    ASSERT_TRUE(is_right({.sizes = {98, 2}, .sides = {132, 72}, .w = layout, .has_bias = true}));
  }
}

TEST_P(Grouped, NothingToSum) {
  const Pattern empty = Pattern::random({8, 8}, {4, 4}, 0, 0, 2);
  ASSERT_TRUE(is_right({.sizes = {}, .sides = {3, 5}, .tail = 4}));
  ASSERT_TRUE(is_right({.sizes = {0, 0}, .sides = {3, 5}}));
  ASSERT_TRUE(is_right({.sizes = {0, 0}, .sides = {3, 5}, .tail = 300}));
  ASSERT_TRUE(is_right({.sizes = {2, 9}, .sides = {0, 5}, .has_bias = true}));
  ASSERT_TRUE(is_right({.sizes = {2, 9}, .sides = {5, 0}}));
  ASSERT_TRUE(is_right({.sizes = {2, 9}, .sides = {8, 8}, .pattern = empty, .has_bias = true}));
}

TEST_P(Grouped, SparseExperts) {
  const Sizes few{1, 0, 3, 1};
  const Sizes many = is_on_gpu() ? Sizes{2, 0, 21, 5} : Sizes{2, 0, 41, 17};
  // Each type takes other cases in the emulator.
  auto number = static_cast<Index>(dtype());
  for (const Shape block : {Shape{1, 1}, {4, 4}, {3, 8}, {16, 16}}) {
    for (int flags = 0; flags < 16; ++flags) {
      if (++number % backend().thinning != 0) continue;
      const auto has = [&](int bit) { return (flags >> bit & 1) != 0; };
      const Shape stored{21, 32};
      Pattern pattern = Pattern::random(stored, block, 0.4, number,
                                        has(0) ? std::optional<Index>(4) : std::nullopt);
      if (has(1)) pattern = with_random_masks(pattern, random);
      ASSERT_TRUE(is_right({.sizes = has(2) ? few : many,
                            .sides = has(3) ? stored.transposed() : stored,
                            .tail = 1,
                            .x = pick(random, kAllStrides),
                            .w = pick(random, kAllStrides),
                            .pattern = pattern,
                            .transposed = has(3),
                            .has_bias = chance(random, 0.5)}))
          << "case " << number;
    }
  }
}

TEST_P(Grouped, AnInfinityMeetsNoAbsentElement) {
  for (const std::optional<Index> groups : {std::optional<Index>(2), std::optional<Index>()}) {
    const Pattern pattern =
        with_random_masks(Pattern::random({8, 24}, {8, 8}, 1, 0, groups), random);
    ASSERT_TRUE(is_right({.sizes = {1, 6},
                          .sides = {8, 24},
                          .pattern = pattern,
                          .has_bias = true,
                          .has_infinity = true}));
  }
}

TEST_P(Grouped, TheBitsDoNotDependOnTheThreads) {
  if (is_on_gpu()) return;
  const Pattern pattern = Pattern::random({96, 192}, {8, 8}, 0.5, 0, 4);
  for (const int kind : {0, 1, 2}) {
    const Case given{.sizes = {150, 1, 3, 20},
                     .sides = pattern.shape(),
                     .w = kind == 1 ? Strides::column_major : Strides::row_major,
                     .pattern = kind == 2 ? std::optional(pattern) : std::nullopt};
    const Operands operands = operands_for(given);
    const Sizes numbers = given.ends();
    for (const auto product : {multiply, differentiate}) {
      const GroupEnds ends(numbers);
      ASSERT_EQ(product(given, operands, ends, target(1)).elements(),
                product(given, operands, ends, target(7)).elements());
    }
  }
}

TEST_P(Grouped, BadEndsAreRefusedOnTheHostAndHeldInOnAGpu) {
  const Case given{.sizes = {0, 5, 0, 4}, .sides = {8, 8}};
  const Operands operands = operands_for(given);
  const auto refused = [&](const Sizes& ends, std::string_view fragment) {
    return refuses<ArgumentError>(fragment,
                                  [&] { multiply(given, operands, GroupEnds(ends), target()); });
  };
  EXPECT_TRUE(refused({-1, 5, 5, 9}, "ends[0] is -1"));
  EXPECT_TRUE(refused({0, 5, 4, 9}, "falls from 5 to 4 at position 2"));
  EXPECT_TRUE(refused({0, 5, 5, 10}, "ends[3] is 10, but x has only 9 rows"));
  const Sizes too_few{0, 5, 9};
  EXPECT_TRUE(refuses<ShapeError>("3 entries, but there are 4 experts", [&] {
    multiply(given, operands, GroupEnds(too_few), target());
  }));
  if (!is_on_gpu()) return;

  const PlacedEnds wild(Sizes{-7, 5, 2, Index{1} << 40}, target());
  EXPECT_TRUE(is_right(given, &wild.get()));
  // Over more than a warp, and in 32 bits.
  std::vector<std::int32_t> falling(35, -1);
  Sizes sizes(35);
  falling[3] = 2;
  falling[33] = 3;
  sizes[3] = 2;
  sizes[33] = 1;
  const PlacedEnds many(falling, target());
  EXPECT_TRUE(is_right({.sizes = sizes, .sides = {2, 3}, .tail = 1}, &many.get()));
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(Grouped);

}  // namespace
}  // namespace tilemul::test
