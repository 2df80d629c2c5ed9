#include <cmath>

#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "support/attention_operands.hpp"
#include "support/attention_reference.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

using Values = std::vector<double>;
constexpr DType kFloat = DType::float32;

// Any number of workers, whatever the machine has.
Context in_turn() {
  return {.parallel_for = [](int count, const std::function<void(int)>& body) {
    for (int worker = count - 1; worker >= 0; --worker) body(worker);
  }};
}

void hide_unread_keys(const Tensor& tensor, const AttentionOptions& options) {
  const Dims& shape = tensor.view().shape;
  for (Index at = 0; at < shape.product(); ++at) {
    const Index key = at / shape[3] % shape[2];
    const Index sequence = at / shape[3] / shape[2] / shape[1];
    if (key < options.key_starts[sequence] || key >= options.key_lengths[sequence])
      tensor.set(at, NAN);
  }
}

class Attention : public OnEachBackendAndType {
 protected:
  // Results in the sum's type have its accuracy. Halves as results take a GPU to its tensor cores,
  // and a CPU to any bfloat16 dot products.
  void check(const Sizes& sizes, const AttentionOptions& options, int threads) {
    check(sizes, options, threads, false);
    if (target().gpu ? size_of(dtype()) == 2 : dtype() == DType::bfloat16)
      check(sizes, options, threads, true);
  }

  void check(const Sizes& sizes, AttentionOptions options, int threads, bool in_halves) {
    options.q_offset.resize(sizes.batch, 0);
    options.key_starts.resize(sizes.batch, 0);
    options.key_lengths.resize(sizes.batch, sizes.keys);
    const Operands x(dtype(), sizes, random, in_halves);
    hide_unread_keys(x.k, options);
    hide_unread_keys(x.v, options);
    Dims terms = options.bias ? options.bias->values().shape : Dims{0};
    const auto* mask =
        options.mask && chance(random, 0.7) ? std::get_if<ConstView>(&*options.mask) : nullptr;
    if (mask != nullptr) {
      terms = mask->shape.without_last(2);
      terms.push_back(sizes.queries);
      terms.push_back(sizes.keys);
    }
    const Tensor dbias(dtype(), terms, Operands::any(random));
    x.run(options, target(threads), threads > 2 ? in_turn() : Context{},
          options.bias || mask != nullptr ? std::optional(dbias.view()) : std::nullopt);
    const ExpectedAttention expected =
        reference_attention(x.inputs(), options, x.dout.view(), x.dlse.view(), in_halves);
    ASSERT_TRUE(matches(x.out.view(), expected.out));
    ASSERT_TRUE(matches(x.lse.view(), expected.lse));
    ASSERT_TRUE(matches(x.dq.view(), expected.dq));
    ASSERT_TRUE(matches(x.dk.view(), expected.dk));
    ASSERT_TRUE(matches(x.dv.view(), expected.dv));
    if (options.bias) {
      const BlockMatrix gradient(options.bias->pattern(), dbias.view());
      ASSERT_TRUE(matches(gradient.to_dense().view(), expected.dbias));
    }
    if (mask != nullptr) {
      ASSERT_TRUE(matches(dbias.view(), expected.dbias));
    }
    for (const Tensor* each : {&x.out, &x.lse, &x.dq, &x.dk, &x.dv, &dbias}) {
      ASSERT_TRUE(each->gaps_are_untouched());
    }
  }

  AttentionOptions random_options(const Sizes& sizes) {
    AttentionOptions options{.causal = chance(random, 0.4) ? Causal::at_offset : Causal::none};
    if (chance(random, 0.3)) options.window.before = uniform(random, 0, 40);
    if (chance(random, 0.3)) options.window.after = uniform(random, 0, 40);
    if (chance(random, 0.3)) options.scale = real(uniform(random, -4, 4)) / 4;
    for (Index i = 0; i < sizes.batch; ++i) {
      options.q_offset.push_back(chance(random, 0.5) ? 0 : uniform(random, -10, sizes.keys));
      options.key_starts.push_back(chance(random, 0.6) ? 0 : uniform(random, 0, sizes.keys / 2));
      options.key_lengths.push_back(chance(random, 0.6) ? sizes.keys
                                                        : uniform(random, 0, sizes.keys));
    }
    if (chance(random, 0.2)) options.softcap = pick(random, std::array{0.5, 50.0, 1e6});
    if (chance(random, 0.2)) options.dropout = pick(random, std::array{0.1, 0.5, 0.5, 1.0});
    options.seed = random();
    if (chance(random, 0.25)) options.sequences = random_boundaries(sizes);
    if (chance(random, 0.2)) return options;
    const std::array<Index, 8> sides{1, 2, 3, 8, 16, 24, 64, 70};
    options.pattern = Pattern::random(
        {sizes.queries + sizes.keys, sizes.keys + uniform(random, 0, 5)},
        {pick(random, sides), pick(random, sides)}, pick(random, std::array{0.3, 0.7, 1.0}),
        random(), chance(random, 0.3) ? std::optional(sizes.heads) : std::nullopt);
    if (chance(random, 0.4)) options.pattern = with_random_masks(*options.pattern, random);
    return options;
  }

  // With gaps between the entries, and sequences that are empty.
  Integers random_boundaries(const Sizes& sizes) {
    const Index count = uniform(random, 2, 7);
    const Index rows = chance(random, 0.5) ? 1 : sizes.batch;
    boundaries.assign(2 * rows * count, -7);
    for (Index at = 0, last = 0; at < rows * count; ++at) {
      last = at % count == 0 ? 0 : std::min(sizes.keys, last + uniform(random, 0, sizes.keys / 2));
      boundaries[2 * at] = static_cast<std::int32_t>(at % count == count - 1 ? sizes.keys : last);
    }
    if (rows == 1) return {boundaries.data(), {count}, {2}};
    return {boundaries.data(), {rows, count}, {2 * count, 2}};
  }

  // In any order, with repeats and padding, and with the entries of a list apart in memory.
  BlockLists random_lists(const Sizes& sizes, Shape block) {
    const Index columns = ceil_div(sizes.keys, block.cols);
    const Dims shape{chance(random, 0.5) ? 1 : sizes.batch,
                     pick(random, std::array<Index, 3>{1, sizes.key_heads, sizes.heads}),
                     ceil_div(sizes.queries, block.rows),
                     uniform(random, 0, std::min<Index>(columns + 2, 70))};
    lists.resize(shape.product());
    for (std::int32_t& entry : lists)
      entry = static_cast<std::int32_t>(uniform(random, -1, columns - 1));
    if (chance(random, 0.5)) return {{lists.data(), shape}, block};
    return {
        {lists.data(), shape, {1, shape[0], shape[0] * shape[1], shape[0] * shape[1] * shape[2]}},
        block};
  }

  Sizes random_sizes() {
    const Index key_heads = uniform(random, 1, 2);
    const auto depth = [&] { return chance(random, 0.4) ? 16 : uniform(random, 1, 20); };
    return {uniform(random, 1, 2),
            key_heads * uniform(random, 1, 3),
            key_heads,
            uniform(random, 1, chance(random, 0.4) ? 4 : 80),
            uniform(random, 1, 140),
            depth(),
            depth()};
  }

  // In runs, so that some blocks are empty and some whole.
  Tensor random_mask(const Sizes& sizes, bool adds) {
    const Dims full{sizes.batch, sizes.heads, sizes.queries, sizes.keys};
    Dims shape;
    for (int axis = static_cast<int>(uniform(random, 0, 2)); axis < 4; ++axis)
      shape.push_back(chance(random, axis == 3 ? 0.1 : 0.35) ? 1 : full[axis]);
    Tensor mask(pick(random, kAllDTypes), shape, Operands::any(random));
    mask.randomize(random);
    const Index run = pick(random, std::array{1, 20, 3000});
    bool hides = false;
    for (Index at = 0; at < shape.product(); ++at) {
      hides = hides != chance(random, 0.5 / real(run));
      if (hides || !adds) mask.set(at, hides ? -INFINITY : 0);
    }
    return mask;
  }

  Tensor random_bias(const Sizes& sizes, const Pattern& pattern) {
    Dims leading;
    if (chance(random, 0.5)) {
      leading.push_back(chance(random, 0.5) ? 1 : sizes.batch);
      if (!pattern.groups()) leading.push_back(chance(random, 0.5) ? 1 : sizes.heads);
    }
    Tensor values(dtype(), values_shape(leading, pattern), Operands::any(random));
    values.randomize(random);
    for (Index at = 0; at < values.view().shape.product(); at += uniform(random, 1, 9)) {
      values.set(at, -INFINITY);
    }
    return values;
  }

  Random random{4};
  std::vector<std::int32_t> boundaries;
  std::vector<std::int32_t> lists;
};

TEST_P(Attention, RandomCombinationsOfItsOptions) {
  for (int trial = 0; trial < 80 && !HasFailure(); trial += backend().thinning) {
    SCOPED_TRACE(trial);
    const Sizes sizes = random_sizes();
    AttentionOptions options = random_options(sizes);
    std::optional<Tensor> bias;
    if (options.pattern && chance(random, 0.4)) {
      options.bias =
          BlockMatrix(*options.pattern, bias.emplace(random_bias(sizes, *options.pattern)).view());
    }
    check(sizes, options, static_cast<int>(uniform(random, 1, 5)));
  }
}

TEST_P(Attention, DenseMasksAndPatternsBySequence) {
  for (int trial = 0; trial < 80 && !HasFailure(); trial += backend().thinning) {
    SCOPED_TRACE(trial);
    const Sizes sizes = random_sizes();
    AttentionOptions options = chance(random, 0.5) ? random_options(sizes) : AttentionOptions{};
    if (options.pattern && chance(random, 0.5)) {
      const Index groups = sizes.batch * (chance(random, 0.5) ? sizes.heads : 1);
      const Pattern blocks = Pattern::random(options.pattern->shape(), options.pattern->block(),
                                             0.7, random(), groups);
      options.pattern = with_random_masks(blocks, random);
      options.pattern_by_sequence = true;
    }
    const Tensor mask = random_mask(sizes, chance(random, 0.6));
    std::vector<std::uint8_t> flags;
    for (const double term : mask.elements())
      flags.push_back(std::isinf(term) ? 0 : uniform(random, 1, 255));
    if (chance(random, 0.35)) {
      options.mask = Flags{flags.data(), mask.view().shape};
    } else if (!options.pattern_by_sequence || chance(random, 0.5)) {
      options.mask = ConstView(mask.view());
    }
    check(sizes, options, static_cast<int>(uniform(random, 1, 5)));
  }
}

TEST_P(Attention, BlockLists) {
  const std::array<Index, 7> sides{1, 3, 8, 16, 32, 64, 70};
  for (int trial = 0; trial < 50 && !HasFailure(); trial += backend().thinning) {
    SCOPED_TRACE(trial);
    Sizes sizes = random_sizes();
    if (chance(random, 0.2)) sizes.depth = sizes.width = 32;
    AttentionOptions options = random_options(sizes);
    options.pattern.reset();
    options.blocks = random_lists(sizes, {pick(random, sides), pick(random, sides)});
    check(sizes, options, static_cast<int>(uniform(random, 1, 5)));
  }
  const Sizes many_columns{1, 2, 1, 3, 2100, 4, 4};
  check(many_columns, {.blocks = random_lists(many_columns, {2, 1})}, 2);
}

TEST_P(Attention, WrongListsAndBoundariesAreRefusedOrOnAGpuNeverFollowed) {
  const Operands x(dtype(), {1, 1, 1, 8, 8, 4, 4}, random);
  const auto with = [&](std::vector<std::int32_t> entries, std::vector<std::int32_t> ends) {
    x.run({.blocks = BlockLists{{entries.data(), {1, 1, 1, 3}}, {8, 4}},
           .sequences = Integers{ends.data(), {std::ssize(ends)}}},
          target());
    return x.dk.elements();
  };
  constexpr std::int32_t kFar = std::numeric_limits<std::int32_t>::max();
  if (target().gpu) {
    const Values right = with({1, -1, -1}, {0, 8});
    EXPECT_EQ(with({2, 1, -2}, {0, 8}), right);
    EXPECT_EQ(with({kFar, -kFar - 1, 1}, {-kFar, kFar}), right);
    with({0, 1, 1}, {9, kFar, 3, -5, 4});
    EXPECT_TRUE(x.dk.gaps_are_untouched());
    return;
  }
  EXPECT_TRUE(refuses<ArgumentError>("blocks has 2 at [0, 0, 0, 1]", [&] {
    with({1, 2, 0}, {0, 8});
  }));
  EXPECT_TRUE(refuses<ArgumentError>("blocks has -2", [&] { with({-2, 0, 0}, {0, 8}); }));
  EXPECT_TRUE(refuses<ArgumentError>("falls from 5 to 3", [&] { with({0, 0, 0}, {0, 5, 3, 8}); }));
  EXPECT_TRUE(refuses<ArgumentError>("runs from 0 to 9", [&] { with({0, 0, 0}, {0, 9}); }));
  EXPECT_TRUE(refuses<ArgumentError>("runs from 3 to 8", [&] { with({0, 0, 0}, {3, 8}); }));
}

TEST_P(Attention, EverySizeAroundItsTiles) {
  for (Index size = 1; size <= 67 && !HasFailure(); size += backend().thinning) {
    SCOPED_TRACE(size);
    check({.queries = size, .keys = 68 - size, .depth = 68 - size, .width = size}, {}, 1);
  }
}

TEST_P(Attention, LongCachesAreSplitAndMerged) {
  const Index keys = std::max(5000 / backend().thinning, 1000);
  const Pattern pattern = Pattern::random({keys, keys}, {16, 16}, 0.7);
  for (const Index queries : {1, 20}) {
    const Sizes sizes{2, 2, 1, queries, keys, 16, 5};
    check(sizes,
          {.causal = Causal::at_offset, .q_offset = {keys - 20, keys / 2}, .key_starts = {7, 0}},
          3);
    check(sizes,
          {.pattern = pattern, .q_offset = {keys - 20, 100}, .key_lengths = {keys, keys / 5 * 4}},
          2);
  }
}

TEST_P(Attention, TheDepthsOfRealModelsAndBeyond) {
  for (const auto& [depth, width] : {Shape{64, 64}, Shape{128, 80}, Shape{136, 8}, Shape{8, 200}}) {
    check({1, 2, 1, 40, 70, depth, width}, {.causal = Causal::at_offset, .q_offset = {30}}, 2);
  }
}

TEST_P(Attention, EverySequenceOfALargeBatchHasItsOwnKeys) {
  AttentionOptions options;
  for (Index i = 0; i < 70; ++i) options.key_lengths.push_back(i % 6);
  check({.batch = 70, .keys = 5, .depth = 8, .width = 8}, options, 2);
}

TEST_P(Attention, EmptyAxes) {
  for (Index Sizes::*axis : {&Sizes::batch, &Sizes::heads, &Sizes::queries, &Sizes::keys,
                             &Sizes::depth, &Sizes::width}) {
    Sizes sizes{2, 2, 2, 20, 5, 3, 3};
    sizes.*axis = 0;
    check(sizes, {}, 2);
  }
  check({1, 1, 1, 9, 9, 3, 3}, {.pattern = Pattern::random({9, 9}, {4, 4}, 0)}, 2);
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(Attention);

TEST(AttentionReference, ByHand) {
  // The scores are ln 1 and ln 3, so the weights are 1/4 and 3/4.
  constexpr DType kDouble = DType::float64;
  const Tensor q(kDouble, {1, 1, 1, 1}, Values{1});
  const Tensor k(kDouble, {1, 1, 2, 1}, {0, std::log(3)});
  const Tensor v(kDouble, {1, 1, 2, 1}, {8, 4});
  const Tensor dlse(kDouble, {1, 1, 1}, Values{2});
  const ExpectedAttention found = reference_attention(
      {q.view(), k.view(), v.view()}, {.q_offset = {0}, .key_starts = {0}, .key_lengths = {2}},
      q.view(), dlse.view());
  const auto is = [](const Values& values, const Expected& expected) {
    return matches(Tensor(kDouble, {std::ssize(values)}, values).view(), expected);
  };
  EXPECT_TRUE(is({5}, found.out));
  EXPECT_TRUE(is({std::log(4)}, found.lse));
  EXPECT_TRUE(is({0.25, 0.75}, found.dv));
  EXPECT_TRUE(is({1.25, 0.75}, found.dk));
  EXPECT_TRUE(is({0.75 * std::log(3)}, found.dq));
  EXPECT_FALSE(is({5 + 1e-12}, found.out));
}

class AttentionFault : public OnEachBackendAndType {
 protected:
  // Zero queries, so that each result is the mean of the values that it sees.
  static Values means(Index queries, const Values& values, const AttentionOptions& options) {
    const Index keys = std::ssize(values);
    const Tensor q(dtype(), {1, 1, queries, 1}, Values{0});
    const Tensor k(dtype(), {1, 1, keys, 1}, Values{1});
    const Tensor v(dtype(), {1, 1, keys, 1}, values);
    const Tensor out(dtype(), {1, 1, queries, 1});
    on(target(), [&](Mirror& there) {
      attention({there(q), there(k), there(v)}, {there(out)}, options, target());
    });
    return out.elements();
  }
};

TEST_P(AttentionFault, AnEmptyRowIsZeroAfterInfiniteValues) {
  const AttentionOptions options{.pattern = Pattern::from_bsr({0, 1, 1}, {0}, {2, 2}, {4, 4})};
  EXPECT_EQ(means(4, Values(4, INFINITY), options), (Values{INFINITY, INFINITY, 0, 0}));
  EXPECT_EQ(means(4, {1, 3, 5, 7}, options), (Values{2, 2, 0, 0}));
}

TEST_P(AttentionFault, PaddingTakesNoWeight) {
  EXPECT_NEAR(means(1, Values(5, 1), {.pattern = Pattern::random({5, 5}, {4, 4}, 1)})[0], 1, 1e-7);
}

TEST_P(AttentionFault, CausalAlignmentIsExplicit) {
  EXPECT_NEAR(means(1, {1, 2, 6}, {.causal = Causal::end})[0], 3, 3e-7);
  EXPECT_EQ(means(1, {1, 2, 6}, {.causal = Causal::start}), Values{1});
  EXPECT_EQ(means(3, {4}, {.causal = Causal::end}), (Values{0, 0, 4}));
  EXPECT_TRUE(refuses<ArgumentError>("ambiguous", [] {
    means(1, {1, 2}, {.causal = Causal::at_offset});
  }));
}

TEST_P(AttentionFault, AValueOutsideTheWindowIsNotSeenEvenIfNaN) {
  for (const Index length : {3, 40}) {
    Values values(length, 1);
    values[1] = NAN;
    const Values found = means(length, values, {.window = {0, 0}});
    for (Index i = 0; i < length; ++i) EXPECT_TRUE(i == 1 ? std::isnan(found[i]) : found[i] == 1);
  }
}

TEST_P(AttentionFault, AQueryThatSeesNothingSpoilsNoGradient) {
  Random random;
  const Operands x(dtype(), {.queries = 3, .keys = 2}, random, true);
  x.q.set(2, NAN);
  const Tensor bias(dtype(), {1, 3, 2}, {0, 0, 0, 0, -INFINITY, -INFINITY});
  x.run({.bias = BlockMatrix(Pattern::random({3, 2}, {3, 2}, 1), bias.view())}, target());
  EXPECT_EQ(x.out.elements()[2], 0);
  EXPECT_EQ(x.dq.elements()[2], 0);

  Operands two = x;
  two.dk = Tensor(dtype(), x.k.view().shape);
  two.dv = Tensor(dtype(), x.v.view().shape);
  for (Tensor* each : {&two.q, &two.out, &two.lse, &two.dout, &two.dlse, &two.dq}) {
    Dims shape = each->view().shape;
    shape[2] = 2;
    *each = Tensor(each->view().dtype, shape, each->elements());
  }
  two.run({}, target());
  for (int key = 0; key < 2; ++key) {
    EXPECT_NEAR(x.dk.elements()[key], two.dk.elements()[key], 1e-6);
    EXPECT_NEAR(x.dv.elements()[key], two.dv.elements()[key], 1e-6);
  }
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(AttentionFault);

TEST(AttentionThreads, ChangeNoBitOfTheResult) {
  Random random;
  const Operands x(kFloat, {1, 2, 1, 70, 3000, 16, 16}, random);
  x.run({}, Target::cpu(1));
  const Values alone = x.out.elements();
  x.run({}, Target::cpu(7), in_turn());
  EXPECT_EQ(x.out.elements(), alone);
}

TEST(AttentionErrors, ABiasWithoutAPatternStoresEveryBlockThatIsSeen) {
  Random random;
  const Operands x(kFloat, {1, 1, 1, 7, 7, 2, 2}, random);
  const Pattern band = patterns::window(7, {2, 2}, {2, 0});
  const auto with = [&](AttentionOptions options) {
    options.bias = BlockMatrix::ones(band, kFloat);
    attention(x.inputs(), {x.out.view()}, options);
    return x.out.elements();
  };
  EXPECT_TRUE(refuses<PatternError>("lacks elements at block row 0, column 1", [&] { with({}); }));
  EXPECT_TRUE(refuses<PatternError>("row 2, column 0", [&] { with({.window = {3, 0}}); }));
  EXPECT_TRUE(refuses<PatternError>("row 0, column 1", [&] { with({.window = {2, 1}}); }));
  for (AttentionOptions options :
       {AttentionOptions{.window = {2, 0}}, AttentionOptions{.window = {3, 0}, .key_starts = {4}},
        AttentionOptions{.causal = Causal::at_offset, .q_offset = {-3}}}) {
    const Values without = with(options);
    options.pattern = band;
    EXPECT_EQ(with(options), without);
  }
}

TEST(AttentionErrors, NameTheBuffer) {
  Random random;
  const Operands x(kFloat, {1, 1, 1, 4, 4, 2, 2}, random);
  const auto gradients_into = [&](const AttentionGradients& gradients) {
    return [&, gradients] {
      attention_grad(x.inputs(), {x.out.view(), x.lse.view()}, {x.dout.view()}, gradients);
    };
  };
  EXPECT_TRUE(
      refuses<ArgumentError>("out overlaps v", [&] { attention(x.inputs(), {x.v.view()}); }));
  EXPECT_TRUE(refuses<ShapeError>("lse has shape", [&] {
    attention(x.inputs(), {x.out.view(), x.dq.view()});
  }));
  EXPECT_TRUE(refuses<ArgumentError>("the gradient of v overlaps the gradient of k",
                                     gradients_into({x.dq.view(), x.dk.view(), x.dk.view()})));
  EXPECT_TRUE(refuses<ArgumentError>(
      "no bias", gradients_into({x.dq.view(), x.dk.view(), x.dv.view(), x.dlse.view()})));
}

}  // namespace
}  // namespace tilemul::test
