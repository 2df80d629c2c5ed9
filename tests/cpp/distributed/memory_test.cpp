#include "distributed/ranks.hpp"
#include "support/allocations.hpp"

namespace tilemul::test {
namespace {

TEST(DistributedMemory, GrowsWithARanksOwnShareAlone) {
  // Rank 0 has the same 100 rows of a matrix that grows a hundredfold.
  const auto allocated_with = [](Index count) {
    Index bytes = 0;
    on_ranks(3, [&](const Engine& engine) {
      const std::array<Index, 4> cuts{0, 100, count / 2, count};
      const Range rows{cuts[engine->rank()], cuts[engine->rank() + 1]};
      const BlockMatrix local = BlockMatrix::ones(band(rows, count, 1, 9));
      const Array x = Array::zeros(DType::float64, {rows.size()});
      const Array y = Array::zeros(DType::float64, {rows.size()});
      const Index before = thread_allocations.bytes;
      const auto matrix = DistributedMatrix::from_local(local, engine, {.threads = 1});
      matrix.matmul(x.view(), y.view());
      matrix.transposed().matmul(x.view(), y.view());
      if (engine->rank() == 0) bytes = thread_allocations.bytes - before;
    });
    return bytes;
  };
  const Index small = allocated_with(3000);
  EXPECT_GT(small, 0);
  EXPECT_LE(allocated_with(300000), small + 256);
}

TEST(DistributedMemory, ThatRunsOutOnOneRankIsAnErrorOnAll) {
  Random random(0);
  const Sample whole(Pattern::random({12, 10}, {2, 2}, 0.5), DType::float16, random);
  const Tensor x(DType::float16, {10, 2});
  for (const int victim : {0, 1}) {
    on_ranks(2, [&](const Engine& engine) {
      const Array y = Array::zeros(DType::float16, {12, 2});
      Index failures = 0;
      for (Index countdown = 1;; ++countdown) {
        bool failed = false;
        if (engine->rank() == victim) thread_allocations.until_failure = countdown;
        try {
          const auto matrix = DistributedMatrix::scatter(whole.matrix, engine, {.threads = 1});
          const Array own = matrix.scatter_operand(x.view());
          const View out(y.view().data, DType::float16, {matrix.local_shape().rows, 2});
          matrix.matmul(own.view(), out);
          matrix.transposed().matmul(out, own.view());
          static_cast<void>(matrix.gather_result(out));
        } catch (const std::bad_alloc&) {
          failed = true;
          EXPECT_EQ(engine->rank(), victim);
        } catch (const Error& error) {
          failed = true;
          EXPECT_EQ(error.what(), "rank " + std::to_string(victim) + ": out of memory");
        }
        const bool is_pending = std::exchange(thread_allocations.until_failure, 0) > 0;
        std::array<Index, 3> facts{failed ? 1 : 0, failed ? 0 : 1, is_pending ? 1 : 0};
        engine->maximum(facts);
        EXPECT_NE(facts[0], facts[1]);
        failures += facts[0];
        if (facts[2] == 1) break;
      }
      EXPECT_GT(failures, 100);
    });
  }
}

}  // namespace
}  // namespace tilemul::test
