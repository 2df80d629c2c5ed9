#include <cmath>
#include <numeric>

#include "support/attention_operands.hpp"
#include "support/checks.hpp"
#include "support/numbers.hpp"

namespace tilemul::test {
namespace {

using List = std::vector<std::int32_t>;

class Selection : public OnEachBackendAndType {
 protected:
  // A list for each block row of each head of each sequence, without its padding.
  static std::vector<List> selected(const Operands& x, const SelectionOptions& options,
                                    int threads = 2) {
    const Dims shape = selection_shape(x.q.view().shape, x.k.view().shape, options);
    List all(shape.product(), -9);
    on(target(threads), [&](Mirror& there) {
      const View lists = there(View(static_cast<void*>(all.data()), DType::float32, shape));
      select_blocks(there(x.q), there(x.k), {static_cast<std::int32_t*>(lists.data), all.size()},
                    options, target(threads));
    });
    std::vector<List> lists;
    for (Index row = 0; row < shape.without_last(1).product(); ++row) {
      const std::span own = std::span(all).subspan(row * shape[3], shape[3]);
      const auto padding = std::ranges::find(own, -1);
      EXPECT_TRUE(std::all_of(padding, own.end(), [](int entry) { return entry == -1; }));
      EXPECT_EQ(std::adjacent_find(own.begin(), padding, std::greater_equal{}), padding);
      lists.emplace_back(own.begin(), padding);
    }
    return lists;
  }

  Random random{5};
};

// The mean over a block row's probes of the softmax, summed in each of the blocks of `keys`.
std::vector<double> shares_of(std::span<const double> q, std::span<const double> k, Index depth,
                              const std::vector<Index>& probes, Range keys, Index width) {
  std::vector<double> shares(ceil_div(keys.end, width));
  for (const Index probe : probes) {
    std::vector<double> sums(shares.size());
    for (Index key = keys.begin; key < keys.end; ++key) {
      const auto row = q.subspan(probe * depth, depth);
      sums[key / width] +=
          std::exp(std::inner_product(row.begin(), row.end(), &k[key * depth], 0.0));
    }
    const double total = std::reduce(sums.begin(), sums.end()) * real(std::ssize(probes));
    for (std::size_t i = 0; i < sums.size(); ++i) shares[i] += sums[i] / total;
  }
  return shares;
}

TEST_P(Selection, KeepsTheFirstTheLocalAndTheHeaviestBlocks) {
  for (int trial = 0; trial < 30 && !HasFailure(); trial += backend().thinning) {
    SCOPED_TRACE(trial);
    const Index key_heads = uniform(random, 1, 2);
    const Sizes n{uniform(random, 1, 2),
                  key_heads * uniform(random, 1, 3),
                  key_heads,
                  uniform(random, 1, 150),
                  uniform(random, 1, 300),
                  pick(random, std::array{5, 32})};
    const Operands x(dtype(), n, random);
    const std::array<Index, 4> sides{3, 8, 16, 70};
    SelectionOptions options{.block = {pick(random, sides), pick(random, sides)},
                             .keep = real(uniform(random, 0, 4)) / 4,
                             .threshold = pick(random, std::array{0.0, 0.03, 0.3}),
                             .probes = uniform(random, 1, 16),
                             .causal = chance(random, 0.6) ? Causal::at_offset : Causal::none,
                             .scale = 1};
    if (chance(random, 0.4)) options.keep = uniform(random, 0, 9);
    for (Index i = 0; i < n.batch; ++i) {
      options.q_offset.push_back(uniform(random, -20, n.keys));
      options.key_starts.push_back(chance(random, 0.5) ? 0 : uniform(random, 0, n.keys / 2));
      options.key_lengths.push_back(chance(random, 0.5) ? n.keys : uniform(random, 0, n.keys));
    }
    const std::vector<List> lists = selected(x, options);
    const std::vector<double> q = x.q.elements();
    const std::vector<double> k = x.k.elements();
    const auto [height, width] = options.block;
    const Index rows = ceil_div(n.queries, height);
    for (Index number = 0; number < std::ssize(lists); ++number) {
      const Index sequence = number / rows / n.heads;
      const Range own{number % rows * height, std::min(n.queries, (number % rows + 1) * height)};
      const Range positions{own.begin + options.q_offset[sequence],
                            own.end + options.q_offset[sequence]};
      Range keys{options.key_starts[sequence], options.key_lengths[sequence]};
      const bool is_causal = options.causal != Causal::none;
      if (positions.end <= (is_causal ? keys.begin : 0) || keys.size() <= 0) {
        ASSERT_TRUE(lists[number].empty());
        continue;
      }
      if (is_causal) keys.end = std::min(keys.end, round_up(positions.end, width));
      std::vector<Index> probes;
      for (Index query = own.begin; query < own.end; ++query) {
        if ((n.queries - 1 - query) % ceil_div(height, options.probes) == 0)
          probes.push_back(query);
      }
      const Index head = number / rows;
      const std::vector<double> shares =
          shares_of(std::span(q).subspan(head * n.queries * n.depth),
                    std::span(k).subspan(head / (n.heads / key_heads) * n.keys * n.depth), n.depth,
                    probes, keys, width);

      Index forced = 0;
      Index found = 0;
      double least_kept = 1;
      double most_left = 0;
      for (Index column = keys.begin / width; column < std::ssize(shares); ++column) {
        const bool is_kept = std::ranges::count(lists[number], column) == 1;
        found += is_kept ? 1 : 0;
        if (column == keys.begin / width ||
            ((column + 2) * width > positions.begin && (column - 1) * width < positions.end)) {
          ASSERT_TRUE(is_kept) << column;
          ++forced;
        } else if (is_kept) {
          least_kept = std::min(least_kept, shares[column]);
        } else {
          most_left = std::max(most_left, shares[column]);
        }
      }
      const Index seen = std::ssize(shares) - keys.begin / width;
      const double* share = std::get_if<double>(&options.keep);
      const Index wanted = share != nullptr ? std::lround(std::ceil(*share * real(seen)))
                                            : std::min(seen, std::get<Index>(options.keep));
      // Sums of 32 products, each up to 1, and of 300 weights in float32.
      constexpr double kSlack = 1 + (32 * 32 + 300) * 0x1p-22;
      ASSERT_EQ(found, std::ssize(lists[number]));
      ASSERT_LE(found, std::max(wanted, forced));
      ASSERT_LE(std::max(most_left, options.threshold), least_kept * kSlack);
      ASSERT_TRUE(found >= wanted || most_left <= options.threshold * kSlack);
    }
  }
}

TEST_P(Selection, OneKeyIsEnoughAndANanIsNotSkipped) {
  const Operands x(dtype(), {.queries = 8, .keys = 400}, random);
  for (Index query = 0; query < 8; ++query) x.q.set(query, 1);
  for (Index key = 0; key < 400; ++key) x.k.set(key, 0);
  const SelectionOptions options{.block = {8, 8}, .keep = Index{5}, .causal = Causal::end};
  EXPECT_EQ(selected(x, options)[0], (List{0, 46, 47, 48, 49}));
  x.k.set(83, 3);
  EXPECT_EQ(selected(x, options)[0], (List{0, 10, 47, 48, 49}));
  x.k.set(163, NAN);
  EXPECT_EQ(selected(x, options)[0], (List{0, 10, 20, 48, 49}));
}

TEST_P(Selection, EmptyAxes) {
  for (Index Sizes::*axis : {&Sizes::batch, &Sizes::heads, &Sizes::queries, &Sizes::keys}) {
    Sizes sizes{2, 2, 2, 20, 5, 3, 3};
    sizes.*axis = 0;
    for (const List& list : selected({dtype(), sizes, random}, {})) EXPECT_TRUE(list.empty());
  }
  EXPECT_EQ(selected({dtype(), {.depth = 0}, random}, {})[0], List{0});
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(Selection);

}  // namespace
}  // namespace tilemul::test
