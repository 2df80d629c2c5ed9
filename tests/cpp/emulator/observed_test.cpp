// Tests that need the imitation of CUDA's runtime, to count its calls and to make each one fail.

#include "cuda/workload.hpp"
#include "emulator/runtime.hpp"

namespace tilemul::test {
namespace {

using emulator::Counts;
constexpr auto kCounts = emulator::tilemul_emulator_counts;

TEST(Observed, WithAWorkspaceNothingIsAllocatedOrWaitedFor) {
  Workload work(Target::cuda());
  const Counts cold = kCounts();
  work.run();
  // The workload does need scratch memory.
  ASSERT_GE(kCounts().frees - cold.frees, 3);
  int stream = 0;
  const Counts before = kCounts();
  work.run({.workspace = work.workspace(), .stream = &stream});
  const Counts after = kCounts();
  EXPECT_GT(after.launches, before.launches);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.synchronisations, before.synchronisations);
  EXPECT_EQ(after.stream, &stream);
}

TEST(Observed, IndicesAreUploadedOnceForEachDeviceAndFreedWithThePlan) {
  const BlockMatrix w = BlockMatrix::ones(Pattern::random({2, 2}, {1, 1}, 1), DType::float32);
  const Tensor x(DType::float32, {2}, {1, 2});
  const Tensor y(DType::float32, {2});
  const Counts start = kCounts();
  {
    const Plan plan({Op::sparse_dense, w.pattern(), 1}, Target::cuda(0));
    for (const auto& [device, uploads] :
         {std::pair(0, 1), std::pair(1, 2), std::pair(1, 2), std::pair(0, 2)}) {
      plan.run({w.pattern(), w.values().on_cuda(device)}, x.view().on_cuda(device),
               y.view().on_cuda(device));
      EXPECT_EQ(kCounts().device, device);
      EXPECT_EQ(kCounts().allocations - start.allocations, uploads);
      EXPECT_EQ(Target::cuda().gpu->device, 0) << "the caller's current device changed";
    }
  }
  EXPECT_EQ(kCounts().frees - start.frees, 2);
  EXPECT_TRUE(refuses<ArgumentError>("is on cuda:1, but out on cuda:0", [&] {
    matmul({w.pattern(), w.values().on_cuda(0)}, x.view().on_cuda(1), y.view().on_cuda(0));
  }));
}

TEST(Observed, EveryFailedCallIsAnErrorThatLeaksNothing) {
  const Target target = Target::cuda();
  const auto attempt = [&] { Workload(target).run(); };
  attempt();
  const Counts before = kCounts();
  attempt();
  const Index calls = kCounts().calls - before.calls;
  Index errors = 0;
  for (Index number = 1; number <= calls; ++number) {
    emulator::fail_call(kCounts().calls + number);
    const Index frees = kCounts().frees;
    try {
      attempt();
    } catch (const DeviceError& error) {
      EXPECT_TRUE(std::string_view(error.what()).find("out of memory") != std::string_view::npos)
          << error.what();
      ++errors;
      continue;
    }
    // Only freeing may ignore a failure. It asks for the current device once for each allocation.
    ASSERT_GE(number, calls - (kCounts().frees - frees)) << "a status was ignored";
  }
  EXPECT_GT(errors, 50);
  EXPECT_EQ(kCounts().allocations - before.allocations, kCounts().frees - before.frees);
}

TEST(Observed, APatternsIndicesAreUploadedOnceAndFreedWithIt) {
  const Tensor scores(DType::float32, {1, 1, 1}, std::vector{1.0});
  const Tensor out(DType::float32, {1, 1, 1});
  const Counts start = kCounts();
  {
    const BlockMatrix w(Pattern::random({1, 1}, {1, 1}, 1), scores.view().on_cuda());
    for (const BlockMatrix& matrix : {w, w.transposed(), w, w.transposed()}) {
      softmax(matrix, out.view().on_cuda());
    }
    EXPECT_EQ(kCounts().allocations - start.allocations, 2);
    EXPECT_EQ(kCounts().frees, start.frees);
  }
  EXPECT_EQ(kCounts().frees - start.frees, 2);
}

TEST(Observed, TheCallersAllocatorGivesAllScratchMemory) {
  Workload work(Target::cuda());
  work.run();
  const std::vector<double> expected = work.take_results();
  std::vector<std::weak_ptr<void>> given;
  const Counts before = kCounts();
  work.run({.allocator = [&](std::size_t bytes) {
    const std::shared_ptr<void> memory(::operator new(bytes),
                                       [](void* at) { ::operator delete(at); });
    given.push_back(memory);
    return memory;
  }});
  EXPECT_EQ(kCounts().allocations, before.allocations);
  EXPECT_EQ(kCounts().synchronisations, before.synchronisations);
  EXPECT_GE(given.size(), 3);
  EXPECT_TRUE(std::ranges::all_of(given, &std::weak_ptr<void>::expired));
  EXPECT_EQ(work.take_results(), expected);
  EXPECT_TRUE(refuses<DeviceError>("the allocator gave no memory", [&] {
    work.run({.allocator = [](std::size_t /*bytes*/) { return nullptr; }});
  }));
}

Index bytes_loaded(const Pattern& pattern, const PlanOptions& options) {
  Random random;
  const Plan plan({Op::sparse_dense, pattern, 128, DType::float16}, Target::cuda(), options);
  const Index before = kCounts().copied_bytes;
  EXPECT_TRUE(runs_right(plan, {.size = 128}, random));
  return kCounts().copied_bytes - before;
}

TEST(Observed, ABandHalvesTheBytesLoadedAtAQuarterOfTheBlocks) {
  for (const Index side : {16, 32}) {
    const Pattern pattern = Pattern::random({384, 512}, {side, side}, 0.25);
    EXPECT_LT(2 * bytes_loaded(pattern, {.bands = 1}), bytes_loaded(pattern, {.bands = 384}));
  }
}

TEST(Observed, RowsThatShareColumnsShareABandWhereverTheyLie) {
  constexpr Index kSide = 16;
  std::vector<std::uint8_t> mask(kSide * kSide);
  for (Index at = 0; at < kSide * kSide; ++at) mask[at] = at / kSide % 4 == at % 4 ? 1 : 0;
  const Pattern pattern = Pattern::from_mask(mask, {kSide, kSide}, {16, 16});
  EXPECT_LT(2 * bytes_loaded(pattern, {.bands = 4}),
            bytes_loaded(pattern, {.partitioner = Partitioner::named("contiguous"), .bands = 4}));
}

TEST(Observed, AnOldGpuIsNamed) {
  EXPECT_EQ(cuda_info().devices.size(), 2);
  EXPECT_TRUE(
      refuses<DeviceError>("compute capability 7.5; tilemul needs 8.0", [] { Target::cuda(2); }));
}

}  // namespace
}  // namespace tilemul::test
