// Every kernel, on every instruction set of this machine, against the reference.

#include <set>

#include "cpu/kernel_limits.hpp"
#include "cpu/model/machine.hpp"
#include "matrix/support.hpp"
#include "support/generators.hpp"

namespace tilemul::test {
namespace {

using cpu::Tiling;

class Kernel : public OnEachBackendAndType {
 protected:
  static Index lanes() { return target().vector_bytes / size_of(sum_type(dtype())); }

  // Four block rows and columns, the last of each one element short where it can be.
  Pattern ragged(Shape block) {
    const auto side = [](Index step) { return 4 * step - (step > 1 ? 1 : 0); };
    return Pattern::random({side(block.rows), side(block.cols)}, block, 0.7, random());
  }

  // Whatever the cost model would choose, every row of the table that accepts the case: by column
  // for a few columns, and otherwise in its widest panel, both packed and in place.
  testing::AssertionResult check(Op op, const Pattern& pattern, Index size,
                                 bool transpose = false) {
    const Plan plan({op, pattern, size, dtype(), transpose}, target());
    const CanonicalProblem form = canonical_form(plan.problem());
    const auto run = [&](const auto& kernel, const Trial& trial) {
      ran.insert(name_of(kernel));
      return runs_right(plan, trial, random) << "\n  kernel " << name_of(kernel);
    };
    if (op == Op::sampled) {
      for (const auto& [kernel, cycles] : cpu::candidate_sampled_tilings(form, target(), size)) {
        if (auto result = run(*kernel, {.size = size, .sampled_kernel = kernel}); !result)
          return result;
      }
      return testing::AssertionSuccess();
    }
    std::set<std::pair<const cpu::SpmmKernel*, bool>> seen;
    for (const Tiling& tiling : cpu::candidate_tilings(form, target(), size, 1)) {
      if ((tiling.by_column() ? size > 5 : size == 1) ||
          !seen.emplace(tiling.kernel, tiling.packs).second)
        continue;
      if (auto result = run(*tiling.kernel, {.size = size, .tiling = tiling}); !result)
        return result;
    }
    return testing::AssertionSuccess();
  }

  static Tiling first_of(const std::vector<Tiling>& all, bool packs) {
    return *std::find_if(all.begin(), all.end(), [&](const Tiling& tiling) {
      return !tiling.by_column() && tiling.packs == packs;
    });
  }

  testing::AssertionResult check_products(const Pattern& pattern, Index size) {
    for (const Op op : {Op::sparse_dense, Op::dense_sparse}) {
      for (const bool transpose : {false, true}) {
        if (auto result = check(op, pattern, size, transpose); !result) return result;
      }
    }
    return testing::AssertionSuccess();
  }

  Random random{1};
  std::set<std::string> ran;
};

// A new row that none of these cases reaches needs a case here.
TEST_P(Kernel, EveryRowOfTheTableRuns) {
  for (const Index rows : {1, 2, 3, 4, 8, 16, 17}) {
    for (const Index cols : {1, 2, 3, 4, 6, 8, 16}) {
      const Pattern pattern = Pattern::random({6 * rows, 6 * cols}, {rows, cols}, 0.9);
      for (const Index size : {Index{1}, 3 * lanes()}) ASSERT_TRUE(check_products(pattern, size));
      ASSERT_TRUE(check(Op::sampled, pattern, 35));
    }
  }
  // Rows that would widen are left to the type that they read, and to their own instruction set.
  const auto expect_run = [&](const auto* kernel, DType read) {
    const bool is_due =
        read == dtype() && (kernel->arithmetic.isa == target().isa || size_of(read) > 2);
    EXPECT_TRUE(!is_due || ran.contains(name_of(*kernel))) << name_of(*kernel) << " never ran";
  };
  for (const auto* kernel : cpu::spmm_kernels(target().isa, dtype()))
    expect_run(kernel, kernel->weights);
  for (const auto* kernel : cpu::sddmm_kernels(target().isa, dtype()))
    expect_run(kernel, kernel->arithmetic.operand);
}

TEST_P(Kernel, TheReportNamesIt) {
  const Pattern pattern = Pattern::random({64, 64}, {5, 5}, 0.5);
  const std::string isa(
      name(std::min(target().isa, target().isa == Isa::neon ? Isa::neon : Isa::avx512)));
  EXPECT_EQ(Plan({Op::sparse_dense, pattern, 256, dtype()}, target()).report().kernel,
            concat("spmm_strips_", sum_type(dtype()), "_", isa));
  EXPECT_TRUE(
      Plan({Op::sparse_dense, pattern, 1, dtype()}, target()).report().kernel.starts_with("spmv_"));
  EXPECT_TRUE(
      Plan({Op::sampled, pattern, 64, dtype()}, target()).report().kernel.starts_with("sddmm_"));
}

TEST_P(Kernel, SmallSquaresStayUnrolledInLongRows) {
  const Pattern pattern = Pattern::random({192, 30720}, {2, 2}, 0.1);
  const CanonicalProblem form = canonical_form({.pattern = pattern, .dtype = sum_type(dtype())});
  for (Index vectors = 1; vectors <= 8; ++vectors) {
    std::vector<Tiling> all = cpu::candidate_tilings(form, target(), vectors * lanes(), 1);
    std::erase_if(all, [](const Tiling& tiling) { return tiling.packs || tiling.by_column(); });
    EXPECT_STREQ(std::ranges::min(all, {}, &Tiling::cycles).kernel->name, "spmm_squares")
        << vectors;
  }
}

TEST_P(Kernel, EveryBlockHeightAtEveryPanelWidth) {
  for (const Index rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17}) {
    for (Index vectors = 1; vectors <= cpu::kMostPanelVectors + 1; ++vectors) {
      for (const Index off : {-1, 0, 1}) {
        ASSERT_TRUE(check(Op::sparse_dense, ragged({rows, 4}), vectors * lanes() + off));
      }
    }
  }
}

TEST_P(Kernel, SmallBlocksAtEveryPanelWidth) {
  for (Index side = 1; side <= cpu::kLargestSmallSide; ++side) {
    const Pattern pattern = Pattern::random({19, 23}, {side, side}, 0.4);
    const Index widest =
        side == 1 ? cpu::most_element_vectors(target().vector_bytes) : cpu::kMostPanelVectors;
    for (Index vectors = 1; vectors <= widest + 1; ++vectors) {
      for (const Index off : {-1, 0, 1})
        ASSERT_TRUE(check_products(pattern, vectors * lanes() + off));
    }
  }
}

TEST_P(Kernel, ColumnBlocksAtEveryPanelWidth) {
  for (Index rows = 2; rows <= cpu::kTallestSupernode + 1; ++rows) {
    for (Index vectors = 1; vectors <= cpu::kMostPanelVectors; ++vectors)
      ASSERT_TRUE(check_products(ragged({rows, 1}), vectors * lanes()));
  }
}

TEST_P(Kernel, SingleElementsOnBothSidesOfShortIndices) {
  for (const std::int32_t cols : {65536, 65537}) {
    const Pattern pattern =
        Pattern::from_bsr({0, 2, 3}, {0, cols - 1, cols - 2}, {1, 1}, {2, cols});
    for (const Index size : {Index{1}, Index{2}, (cpu::kMostPanelVectors + 1) * lanes()})
      ASSERT_TRUE(check(Op::sparse_dense, pattern, size));
  }
}

TEST_P(Kernel, EveryBlockDepth) {
  for (const Index depth : {1, 2, 3, 4, 5, 15, 16, 17, 33}) {
    for (const Index rows : {1, 6, 16})
      ASSERT_TRUE(check_products(ragged({rows, depth}), 2 * lanes() + 3));
  }
}

TEST_P(Kernel, BlocksAroundMatrixRegisters) {
  for (const Shape block : {Shape{8, 8}, {16, 4}, {16, 32}, {24, 40}, {32, 16}, {48, 64}}) {
    for (const Index edge : {1, 2, 7}) {
      const Shape shape{2 * block.rows + edge, 2 * block.cols + edge};
      const Pattern pattern = Pattern::random(shape, block, 0.8, random());
      ASSERT_TRUE(check_products(pattern, edge * lanes() - 1));
      ASSERT_TRUE(check(Op::sampled, pattern, 15 * edge + 1));
    }
  }
}

TEST_P(Kernel, VectorsWithBlocksAroundEveryTile) {
  const std::set<Index> sides{
      1, 2, 3, 4, 5, 6, 7, 8, 9, lanes() - 1, lanes(), lanes() + 1, 2 * lanes(), 2 * lanes() + 1};
  for (const Index rows : sides) {
    for (const Index cols : sides) ASSERT_TRUE(check_products(ragged({rows, cols}), 1));
  }
  for (const Index size : {2, 3, 5}) ASSERT_TRUE(check_products(ragged({16, 16}), size));
}

TEST_P(Kernel, SmallBlocksTimesAVectorAtEveryEdge) {
  for (Index side = 2; side <= 6; ++side) {
    for (Index edge = 1; edge <= side; ++edge) {
      const Shape shape{5 * side + edge, 3 * side + edge};
      ASSERT_TRUE(check_products(Pattern::random(shape, {side, side}, 0.8, random()), 1));
    }
  }
}

TEST_P(Kernel, SingleElementsTimesAVectorAtEveryRowLength) {
  constexpr Index kSide = 70;
  std::vector<std::uint8_t> triangle(kSide * kSide);
  for (Index i = 0; i < kSide * kSide; ++i) triangle[i] = i % kSide < i / kSide ? 1 : 0;
  EXPECT_TRUE(check_products(Pattern::from_mask(triangle, {kSide, kSide}, {1, 1}), 1));
}

TEST_P(Kernel, SampledBlocksAroundEveryTile) {
  const std::set<Index> widths{
      1, 2, 3, 4, 5, lanes() - 1, lanes(), lanes() + 1, 2 * lanes(), 3 * lanes(), 4 * lanes() + 1};
  for (const Index rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 17}) {
    for (const Index cols : widths) {
      for (const Index inner : {Index{1}, 2 * lanes() - 1, 2 * lanes(), 8 * lanes() + 1}) {
        ASSERT_TRUE(check(Op::sampled, ragged({rows, cols}), inner));
      }
    }
  }
}

TEST_P(Kernel, SampledInRoundsAndInBunches) {
  for (const Index side : {1, 16}) {
    const Pattern pattern = Pattern::random({2 * side + 1, 70 * side}, {side, side}, 0.8);
    EXPECT_TRUE(check(Op::sampled, pattern, 40));
    const Plan plan({Op::sampled, Pattern::random({35, 40}, {side, side}, 0.6), 2100, dtype()},
                    target(2));
    EXPECT_TRUE(runs_right(plan, {.size = 2100, .epilogue = {.alpha = 2, .beta = 1}}, random));
    EXPECT_TRUE(runs_right(plan, {.size = 701, .first_batch = {4}, .epilogue = {.sum_batch = true}},
                           random));
  }
}

TEST_P(Kernel, TransposesLongRowsFromEveryPlaceInACacheLine) {
  constexpr Index kLength = 83;
  constexpr Index kStride = 100;
  const Index unit = size_of(dtype());
  const auto copy = cpu::primitives_for(target().isa, dtype()).copy;
  for (const Index rows : {3, 8, 17, 24, 33}) {
    for (Index offset = 0; offset < 16; ++offset) {
      // These bytes make ordinary numbers in every type.
      std::vector<std::byte> wide(rows * kStride * unit);
      std::vector<std::byte> tall(rows * kLength * unit);
      std::vector<std::byte> expected = tall;
      for (Index at = 0; at < std::ssize(tall); ++at) {
        const Index element = at / unit;
        wide[(element % rows * kStride + offset + element / rows) * unit + at % unit] =
            expected[at] = static_cast<std::byte>(16 + random() % 32);
      }
      copy({&wide[offset * unit], dtype(), kStride, 1}, {tall.data(), dtype(), 1, rows}, rows,
           kLength);
      ASSERT_EQ(tall, expected) << rows << " rows at " << offset;
      std::vector<std::byte> back(wide.size());
      copy({tall.data(), dtype(), 1, rows}, {&back[offset * unit], dtype(), kStride, 1}, rows,
           kLength);
      ASSERT_EQ(back, wide) << rows << " rows at " << offset;
    }
  }
}

TEST_P(Kernel, ABroadcastOperandWhereOthersAreReadInPlace) {
  const Plan plan({Op::sparse_dense, ragged({4, 4}), lanes(), dtype()}, target());
  const Tiling tiling =
      first_of(cpu::candidate_tilings(canonical_form(plan.problem()), target(), lanes(), 1), false);
  for (const Strides strides : {Strides::one_row, Strides::one_column, Strides::reversed}) {
    EXPECT_TRUE(runs_right(plan, {.size = lanes(), .second = strides, .tiling = tiling}, random));
  }
}

TEST_P(Kernel, AnOutputLargerThanTheCaches) {
  Target small = target(2);
  small.l2_bytes = 1024;
  for (const Op op : {Op::sparse_dense, Op::dense_sparse}) {
    for (const Index side : {3, 16}) {
      const Plan plan(
          {op, Pattern::random({96, 96}, {side, side}, 0.3), 80, dtype(), false, sum_type(dtype())},
          small);
      for (const Strides out : kAllStrides) {
        for (const Index size : {1, 80, 83})
          ASSERT_TRUE(runs_right(plan, {.size = size, .out = out}, random));
      }
    }
  }
}

TEST_P(Kernel, ASampledOutputLargerThanTheCaches) {
  Target small = target(2);
  small.l2_bytes = 1024;
  for (const Index side : {8, 16, 32}) {
    for (const Keep keep : {Keep::all, Keep::lower}) {
      const Plan plan({Op::sampled,
                       Pattern::random({100, 110}, {side, side}, 0.6),
                       20,
                       dtype(),
                       false,
                       sum_type(dtype()),
                       {},
                       keep},
                      small);
      for (const Strides out : kAllStrides)
        ASSERT_TRUE(runs_right(plan, {.size = 20, .out = out}, random));
    }
  }
}

TEST_P(Kernel, SumsLongerThanTheCaches) {
  for (const Index side : {1, 2, 4, 16}) {
    for (const Op op : {Op::sparse_dense, Op::dense_sparse}) {
      const Plan plan({op, Pattern::random({201, 233}, {side, side}, 0.2), 40, dtype()}, target(2));
      Tiling tiling =
          first_of(cpu::candidate_tilings(canonical_form(plan.problem()), target(), 40, 1), true);
      tiling.chunk_cols = 4;
      tiling.chunked_band_rows = 5;
      tiling.band_rows = 2;
      for (const Index resident_cols : {4, 1000}) {
        tiling.resident_cols = resident_cols;
        EXPECT_TRUE(runs_right(
            plan,
            {.size = 40, .epilogue = {.beta = 1}, .bias = Trial::Bias::by_row, .tiling = tiling},
            random));
      }
    }
  }
}

TEST_P(Kernel, RowsLongerThanAStepOrAPanel) {
  EXPECT_TRUE(check_products(Pattern::random({2, 70001}, {1, 1}, 0.9), 1));
  EXPECT_TRUE(check(Op::sparse_dense, Pattern::random({40, 40001}, {8, 8}, 0.2), 33));
}

TEST_P(Kernel, TheLongestBlockSides) {
  for (const Shape block : {Shape{1024, 34}, Shape{34, 1024}}) {
    const Pattern pattern = Pattern::random({block.rows + 6, block.cols + 6}, block, 0.75);
    EXPECT_TRUE(check(Op::sparse_dense, pattern, 2));
    EXPECT_TRUE(check(Op::dense_sparse, pattern, 2));
    EXPECT_TRUE(check(Op::sampled, pattern, 2));
  }
}

TEST_P(Kernel, TallBlocksInPanelsOfThreeVectors) {
  for (const Shape block : {Shape{16, 4}, Shape{16, 16}, Shape{20, 24}, Shape{32, 68}}) {
    // Rows of several groups of blocks, whose last is whole, shorter, or no multiple of four.
    for (const Index edge : {0, 4, 5}) {
      const Pattern pattern =
          Pattern::random({3 * block.rows, round_up(200, block.cols) + edge}, block, 0.7, random());
      EXPECT_TRUE(check(Op::sparse_dense, pattern, 3 * lanes()));
      const Pattern turned =
          Pattern::random(pattern.shape().transposed(), block.transposed(), 0.7, random());
      EXPECT_TRUE(check(Op::dense_sparse, turned, 3 * lanes()));

      // Two such panels, each summed where it lies in the output.
      const Plan plan({Op::sparse_dense, pattern, 6 * lanes(), dtype()}, target());
      const Tiling tiling = first_of(
          cpu::candidate_tilings(canonical_form(plan.problem()), target(), 3 * lanes(), 1), true);
      EXPECT_TRUE(runs_right(plan, {.size = 6 * lanes(), .tiling = tiling}, random));
    }
  }
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(Kernel);

}  // namespace
}  // namespace tilemul::test
