#include "support/checks.hpp"

namespace tilemul::test {
namespace {

constexpr DType kFloat = DType::float32;

struct BadInput : testing::Test {
  Pattern pattern = Pattern::random({8, 6}, {2, 2}, 0.5);
  BlockMatrix w = BlockMatrix::ones(pattern, kFloat);
  Plan plan{{Op::sparse_dense, pattern, 3}};
  Tensor x{kFloat, {6, 3}, std::vector{1.0}};
  Tensor out{kFloat, {8, 3}, std::vector{7.0}};

  void TearDown() override { EXPECT_EQ(out.elements(), std::vector<double>(24, 7.0)); }
};

TEST_F(BadInput, Patterns) {
  EXPECT_TRUE(refuses<ShapeError>("block is 0x2", [] { Pattern::random({4, 4}, {0, 2}, 1); }));
  EXPECT_TRUE(refuses<ShapeError>("1 to 1024", [] { Pattern::random({4, 4}, {1025, 1}, 1); }));
  EXPECT_TRUE(refuses<ShapeError>("shape is -1x4", [] { Pattern::random({-1, 4}, {1, 1}, 1); }));
  EXPECT_TRUE(refuses<ShapeError>("blocks along a side", [] {
    Pattern::random({kMaxSide, 1}, {1, 1}, 0);
  }));
  EXPECT_TRUE(refuses<ShapeError>("groups is 0", [] { Pattern::random({4, 4}, {1, 1}, 1, 0, 0); }));
  EXPECT_TRUE(refuses<ArgumentError>("density is 1.5", [] {
    Pattern::random({4, 4}, {1, 1}, 1.5);
  }));
  const auto from_bsr = [](const std::vector<Index>& indptr,
                           const std::vector<std::int32_t>& indices, Index cols = 6) {
    return [=] { Pattern::from_bsr(indptr, indices, {2, 2}, {4, cols}); };
  };
  EXPECT_TRUE(refuses<PatternError>("ends at 2 but indices has 3", from_bsr({0, 1, 2}, {0, 1, 2})));
  EXPECT_TRUE(refuses<PatternError>("ends at 2 but indices has 1", from_bsr({0, 1, 2}, {0})));
  EXPECT_TRUE(refuses<PatternError>("falls from 5 to 1", from_bsr({0, 5, 1}, {0})));
  EXPECT_TRUE(refuses<PatternError>("need 3", from_bsr({0, 1}, {0})));
  EXPECT_TRUE(refuses<PatternError>("repeats", from_bsr({0, 2, 2}, {1, 1})));
  EXPECT_TRUE(refuses<PatternError>("not sorted", from_bsr({0, 2, 2}, {1, 0})));
  EXPECT_TRUE(refuses<PatternError>("out of range for 0", from_bsr({0, 1, 1}, {0}, 0)));
  EXPECT_TRUE(
      refuses<ShapeError>("needs [..., 6, 2, 2]", [&] { return BlockMatrix(pattern, x.view()); }));
}

TEST_F(BadInput, Plans) {
  EXPECT_TRUE(
      refuses<ShapeError>("size is -1", [&] { return Plan({.pattern = pattern, .size = -1}); }));
  EXPECT_TRUE(refuses<DTypeError>("partial_dtype is float16", [&] {
    return Plan({.pattern = pattern, .partial_dtype = DType::float16});
  }));
  EXPECT_TRUE(refuses<ArgumentError>(
      "keep", [&] { return Plan({.pattern = pattern, .keep = Keep::lower}); }));
  EXPECT_TRUE(refuses<ArgumentError>("transpose", [&] {
    return Plan({.op = Op::sampled, .pattern = pattern, .transpose = true});
  }));
  EXPECT_TRUE(refuses<ArgumentError>("method 'best'", [&] {
    return Plan(plan.problem(), Target::cpu(), PlanOptions{.method = "best"});
  }));
  EXPECT_TRUE(refuses<ArgumentError>(
      "grain is 0", [&] { return Plan(plan.problem(), Target::cpu(), PlanOptions{.grain = 0}); }));
  EXPECT_TRUE(refuses<ArgumentError>("threads is 0", [] { Target::cpu(0); }));
  EXPECT_TRUE(refuses<ArgumentError>(
      "Target::cpu", [&] { return Plan(plan.problem(), Target{.vector_bytes = 4}); }));
  const Isa foreign = available_isas().back() == Isa::neon ? Isa::avx2 : Isa::neon;
  EXPECT_TRUE(refuses<ArgumentError>("this CPU lacks", [&] { Target::cpu(1, foreign); }));
}

TEST_F(BadInput, ASquareMatrixTransposedTwice) {
  const BlockMatrix square = BlockMatrix::ones(Pattern::random({4, 4}, {2, 2}, 1), DType::float32);
  const Plan transposing({.pattern = square.pattern(), .transpose = true});
  EXPECT_TRUE(transposing.bind(square).matrix().is_transposed());
  EXPECT_TRUE(refuses<ArgumentError>("transposed already",
                                     [&] { return transposing.bind(square.transposed()); }));
}

TEST_F(BadInput, Operands) {
  const auto run = [&](const BlockMatrix& sparse, const ConstView& dense,
                       const Epilogue& epilogue = {}) {
    return [=, this] { plan.run(sparse, dense, out.view(), epilogue); };
  };
  EXPECT_TRUE(refuses<ShapeError>("needs 6 rows", run(w, x.view().transposed())));
  EXPECT_TRUE(
      refuses<ShapeError>("expected [8, 2]", run(w, ConstView(x.view().data, kFloat, {6, 2}))));
  EXPECT_TRUE(
      refuses<DTypeError>("float16", run(w, ConstView(x.view().data, DType::float16, {6, 3}))));
  EXPECT_TRUE(refuses<DTypeError>("float64", run(w.astype(DType::float64), x.view())));
  EXPECT_TRUE(refuses<PatternError>(
      "not the planned one",
      run(BlockMatrix::ones(Pattern::random({8, 6}, {2, 2}, 0.5, 1), kFloat), x.view())));
  EXPECT_TRUE(refuses<ArgumentError>("transposed", run(w.transposed(), x.view())));
  EXPECT_TRUE(refuses<ArgumentError>("null", run(w, ConstView(nullptr, kFloat, {6, 3}))));
  EXPECT_TRUE(
      refuses<ShapeError>("strides", run(w, ConstView(x.view().data, kFloat, {6, 3}, {1}))));
  EXPECT_TRUE(refuses<ShapeError>(
      "takes [3] or [8, 1]", run(w, x.view(), {.bias = ConstView(x.view().data, kFloat, {8})})));
  EXPECT_TRUE(refuses<ArgumentError>("plan is for sparse_dense",
                                     [&] { plan.run(x.view(), w, out.view()); }));
}

TEST_F(BadInput, OverlappingOutput) {
  void* memory = out.view().data;
  EXPECT_TRUE(refuses<ArgumentError>("overlaps the dense operand", [&] {
    matmul(w, ConstView(memory, kFloat, {6, 3}), out.view());
  }));
  EXPECT_TRUE(refuses<ArgumentError>("overlaps the sparse", [&] {
    matmul(BlockMatrix(pattern, ConstView(memory, kFloat, {6, 2, 2})), x.view(), out.view());
  }));
  EXPECT_TRUE(refuses<ArgumentError>("overlaps bias", [&] {
    matmul(w, x.view(), out.view(), {.bias = ConstView(memory, kFloat, {3})});
  }));
  EXPECT_TRUE(refuses<ArgumentError>("overlaps itself", [&] {
    matmul(w, x.view(), View(memory, kFloat, {8, 3}, {2, 1}));
  }));
}

TEST_F(BadInput, ASmallWorkspace) {
  std::array<std::byte, 8> little{};
  EXPECT_TRUE(refuses<ArgumentError>("workspace has 8 bytes", [&] {
    plan.run(w, x.view(), out.view(), {}, {.workspace = little});
  }));
}

}  // namespace
}  // namespace tilemul::test
