// The blocks that the CPU finds inside a pattern of single elements.

#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "cpu/spmm/layout.hpp"
#include "support/generators.hpp"

namespace tilemul::test {
namespace {

// Nodes of `sides` rows in turn, of which half the pairs are joined. Then some elements flip.
Pattern mesh(const std::vector<int>& sides, int nodes, double flipped, Random& random) {
  std::vector<int> node_of;
  for (int node = 0; node < nodes; ++node)
    node_of.insert(node_of.end(), sides[node % sides.size()], node);
  std::vector<bool> joined(Index{nodes} * nodes);
  for (auto&& pair : joined) pair = chance(random, 0.5);
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  for (const int node : node_of) {
    for (std::int32_t col = 0; col < std::ssize(node_of); ++col) {
      if (joined[node * nodes + node_of[col]] != chance(random, flipped)) indices.push_back(col);
    }
    indptr.push_back(std::ssize(indices));
  }
  return Pattern::from_bsr(indptr, indices, {1, 1}, {std::ssize(node_of), std::ssize(node_of)});
}

// Described, not detected, so that every machine checks the choices for all.
const std::array kMachines{Target{.vector_bytes = 16, .vector_registers = 16},
                           Target{.vector_bytes = 16, .vector_registers = 32},
                           Target{.vector_bytes = 32, .vector_registers = 16},
                           Target{.vector_bytes = 64, .vector_registers = 32}};

// How many elements the default layout multiplies in supernodes of each height, for a size of three
// vectors. Any more, and 16 registers hold only shorter supernodes.
std::map<int, Index> elements_by_height(const Pattern& pattern, const Target& machine,
                                        bool transpose = false) {
  const Index size = 3 * (machine.vector_bytes / size_of(DType::float32));
  const Plan plan({Op::sparse_dense, pattern, size, DType::float32, transpose}, Target::cpu(1));
  const cpu::Tiling tiling =
      cpu::choose_tiling(canonical_form(plan.problem()), machine, plan.schedule());
  std::map<int, Index> counts;
  for (const cpu::Step& step : cpu::Layout(plan.problem(), plan.schedule(), tiling).steps) {
    if (step.blocks.size() > 0) counts[step.height] += step.blocks.size();
  }
  return counts;
}

TEST(Supernodes, CoverAMeshWhoseNodesDifferInSize) {
  Random random(1);
  const Pattern pattern = mesh({2, 3, 3}, 30, 0, random);
  for (const Target& machine : kMachines) {
    for (const bool transpose : {false, true}) {
      std::map<int, Index> counts = elements_by_height(pattern, machine, transpose);
      EXPECT_EQ(counts[2] + counts[3], pattern.num_blocks());
      EXPECT_GT(counts[3], 2 * counts[2]);
    }
  }
}

TEST(Supernodes, CoverMostOfANearlyFullPatternAndNoneOfASparseRandomOne) {
  const Pattern full = Pattern::random({64, 300}, {1, 1}, 0.95);
  const Pattern sparse = Pattern::random({64, 300}, {1, 1}, 0.1);
  for (const Target& machine : kMachines) {
    EXPECT_LT(elements_by_height(full, machine)[1], full.num_blocks() / 5);
    EXPECT_EQ(elements_by_height(sparse, machine)[1], sparse.num_blocks());
  }
}

TEST(Supernodes, LeaveAbsentElementsAbsent) {
  const Pattern pattern = Pattern::random({64, 300}, {1, 1}, 0.95);
  constexpr Index kSize = 32;
  constexpr std::int32_t kPoisoned = 7;
  std::vector<float> x(300 * kSize, 1);
  std::fill_n(x.begin() + kPoisoned * kSize, kSize, std::numeric_limits<float>::quiet_NaN());
  std::vector<float> out(64 * kSize);
  Plan({Op::sparse_dense, pattern, kSize}, Target::cpu(1))
      .run(BlockMatrix::ones(pattern, DType::float32),
           ConstView(x.data(), DType::float32, {300, kSize}),
           View(out.data(), DType::float32, {64, kSize}));
  int clean_rows = 0;
  for (Index row = 0; row < 64; ++row) {
    const auto columns =
        pattern.indices().first(pattern.indptr()[row + 1]).subspan(pattern.indptr()[row]);
    if (std::binary_search(columns.begin(), columns.end(), kPoisoned)) {
      EXPECT_TRUE(std::isnan(out[row * kSize]));
    } else {
      EXPECT_EQ(out[row * kSize], static_cast<float>(columns.size()));
      ++clean_rows;
    }
  }
  EXPECT_GT(clean_rows, 0);
}

class InSupernodes : public OnEachBackend {};

TEST_P(InSupernodes, ProductsAreRightWithAnyScheduleAndTiling) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    Random random(seed);
    const auto one_of = [&](std::initializer_list<Index> all) {
      return pick(random, std::vector(all));
    };
    const Problem problem =
        resolved({chance(random, 0.5) ? Op::sparse_dense : Op::dense_sparse,
                  mesh({4, 3, 6, 2, 5}, 9, chance(random, 0.5) ? 0.04 : 0, random),
                  one_of({8, 32, 33, 96}), pick(random, kAllDTypes), chance(random, 0.5)});
    const Target target = GetParam().target(3);
    const Plan plan = chance(random, 0.5)
                          ? Plan(problem, target)
                          : Plan::from_schedule(problem, target, random_schedule(problem, random));
    std::vector<cpu::Tiling> tilings =
        cpu::candidate_tilings(canonical_form(problem), target, problem.size, 1);
    std::erase_if(tilings, [](const cpu::Tiling& tiling) { return tiling.tallest_supernode == 1; });
    ASSERT_FALSE(tilings.empty());
    cpu::Tiling tiling = pick(random, tilings);
    if (tiling.packs) tiling.chunk_cols = one_of({12, 20, 100});
    tiling.resident_cols = one_of({20, 100});
    tiling.band_rows = one_of({2, 7, 100});
    tiling.chunked_band_rows = one_of({9, 100});
    tiling.step_elements = one_of({1, 50, 10000});
    Trial trial = random_trial(problem, random);
    trial.tiling = tiling;
    ASSERT_TRUE(runs_right(plan, trial, random)) << "\n  seed " << seed;
  }
}

TILEMUL_ON_EACH_BACKEND(InSupernodes);

}  // namespace
}  // namespace tilemul::test
