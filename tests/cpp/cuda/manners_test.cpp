// Streams, graphs, workspaces and refusals.

#include <cuda_runtime_api.h>

#include <thread>

#include "cuda/workload.hpp"
#include "tilemul/grouped.hpp"

namespace tilemul::test {
namespace {

constexpr DType kFloat = DType::float32;

class Manners : public OnEachBackend {
 protected:
  void SetUp() override {
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  }
  void TearDown() override { EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess); }

  cudaStream_t stream = nullptr;
};

TEST_P(Manners, RunsRepeatBitForBitOnAnyStreamAndInAnyWorkspace) {
  Workload work(target(8));
  const std::vector<double> nothing = work.take_results();
  work.run();
  const std::vector<double> first = work.take_results();
  EXPECT_NE(first, nothing);
  work.run({.workspace = work.workspace(), .stream = stream});
  EXPECT_EQ(work.take_results(), first);
}

TEST_P(Manners, TheExampleOfTheDocs) {
  const BlockMatrix w = BlockMatrix::ones(Pattern::random({2, 3}, {1, 1}, 1), kFloat);
  const auto [rows, cols] = w.shape();
  const Array operand = Array::uninitialized_on_cuda(kFloat, {cols, 64});
  const Array result = Array::uninitialized_on_cuda(kFloat, {rows, 64});
  std::vector<float> on_host(cols * 64, 1);
  transfer({on_host.data(), {cols, 64}}, operand.view());
  const auto* x = operand.data<float>();
  auto* y = result.data<float>();

  const Plan plan({.op = Op::sparse_dense, .pattern = w.pattern(), .size = 64}, Target::cuda());
  const BoundProduct product = plan.bind(w);
  product.run(ConstView(x, {cols, 64}).on_cuda(), View(y, {rows, 64}).on_cuda(), {},
              {.stream = stream});

  on_host.resize(rows * 64);
  transfer(result.view(), {on_host.data(), {rows, 64}}, {.stream = stream});
  EXPECT_EQ(on_host, std::vector<float>(rows * 64, 3));
}

TEST_P(Manners, AGraphCapturesEvenAFirstCall) {
  for (const bool has_workspace : {true, false}) {
    Workload work(target(8), has_workspace ? 1 : 2);
    const std::vector<double> nothing = work.take_results();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    work.run(
        {.workspace = has_workspace ? work.workspace() : std::span<std::byte>(), .stream = stream});
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    ASSERT_EQ(cudaGraphInstantiateWithFlags(&runnable, graph, 0), cudaSuccess);
    EXPECT_EQ(work.take_results(), nothing);

    work.run();
    const std::vector<double> expected = work.take_results();
    for (int replay = 0; replay < 2; ++replay) {
      ASSERT_EQ(cudaGraphLaunch(runnable, stream), cudaSuccess);
      EXPECT_EQ(work.take_results(), expected);
    }
    cudaGraphExecDestroy(runnable);
    cudaGraphDestroy(graph);
  }
}

TEST_P(Manners, ARunGoesOnWhileAnotherStreamIsCaptured) {
  Workload work(target(8));
  work.run();
  const std::vector<double> expected = work.take_results();
  cudaStream_t captured = nullptr;
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking), cudaSuccess);
  ASSERT_EQ(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_NO_THROW(work.run({.stream = stream}));
  ASSERT_EQ(cudaStreamEndCapture(captured, &graph), cudaSuccess);
  EXPECT_EQ(work.take_results(), expected);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(captured);
}

TEST_P(Manners, AGraphOutlivesTheCachedPlanThatItCaptured) {
  const BlockMatrix w = BlockMatrix::ones(Pattern::random({2, 3}, {1, 1}, 1), kFloat);
  const Tensor x(kFloat, {3}, {1, 2, 4});
  const Tensor y(kFloat, {2});
  on(target(), [&](Mirror& there) {
    const auto operands = std::tuple(there(w), there(x), there(y));
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    matmul(std::get<0>(operands), std::get<1>(operands), std::get<2>(operands), {},
           {.stream = stream});
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    PlanCache::shared().clear();
    ASSERT_EQ(cudaGraphInstantiateWithFlags(&runnable, graph, 0), cudaSuccess);
    ASSERT_EQ(cudaGraphLaunch(runnable, stream), cudaSuccess);
    cudaGraphExecDestroy(runnable);
    cudaGraphDestroy(graph);
  });
  EXPECT_EQ(y.elements(), (std::vector{7.0, 7.0}));
}

TEST_P(Manners, AGraphOfAGroupedProductFollowsItsEnds) {
  const Tensor x(kFloat, {3, 1}, {1, 2, 3});
  const Tensor w(kFloat, {2, 1, 1}, {10, 100});
  const Tensor y(kFloat, {3, 1});
  const std::array<std::int32_t, 2> later{1, 3};
  const int device = target().gpu->device;
  const Array memory = Array::uninitialized_on_cuda(kFloat, {2}, device);
  const GroupEnds ends(std::span(static_cast<const std::int32_t*>(memory.view().data), 2));
  on(target(), [&](Mirror& there) {
    const auto operands = std::tuple(there(x), ConstView(there(w)), there(y));
    const auto run = [&](const GroupEnds& given) {
      grouped_matmul(std::get<0>(operands), std::get<1>(operands), given, std::get<2>(operands), {},
                     target(), {.stream = stream});
    };
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    run(ends.on_cuda(device));
    EXPECT_TRUE(
        refuses<ArgumentError>("graph needs it on the device", [&] { run(GroupEnds(later)); }));
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    ASSERT_EQ(cudaGraphInstantiateWithFlags(&runnable, graph, 0), cudaSuccess);
    copy_bytes(memory.view().data, later.data(), sizeof later);
    ASSERT_EQ(cudaGraphLaunch(runnable, stream), cudaSuccess);
    cudaGraphExecDestroy(runnable);
    cudaGraphDestroy(graph);
  });
  EXPECT_EQ(y.elements(), (std::vector{10.0, 200.0, 300.0}));
}

TEST_P(Manners, ABatchGoesThroughASmallWorkspaceInWaves) {
  const Plan plan({Op::dense_sparse, Pattern::random({3, 1200}, {1, 1}, 0.9), 9, kFloat, true},
                  target(8));
  const std::size_t bytes = plan.workspace_bytes(9);
  const Array memory = Array::uninitialized_on_cuda(DType::float16, {static_cast<Index>(bytes / 2)},
                                                    target().gpu->device);
  const std::span workspace(static_cast<std::byte*>(memory.view().data), bytes);
  Random random;
  EXPECT_TRUE(runs_right(plan, {.size = 9, .second_batch = {3}, .context = {workspace}}, random));
  EXPECT_TRUE(refuses<ArgumentError>(concat("this run needs ", bytes), [&] {
    runs_right(plan, {.size = 9, .context = {workspace.first(bytes - 1)}}, random);
  }));
}

TEST_P(Manners, ABoundCopyIsReadyForEveryStream) {
  const BlockMatrix w = BlockMatrix::ones(Pattern::random({2, 3}, {2, 2}, 1), kFloat);
  const Plan plan({Op::sparse_dense, w.pattern(), 1}, target());
  const Tensor x(kFloat, {3}, {1, 2, 4});
  for (const bool from_host : {false, true}) {
    const Tensor y(kFloat, {2});
    on(target(), [&](Mirror& there) {
      const auto operands = std::pair(there(x), there(y));
      const BoundProduct bound = plan.bind(from_host ? w : there(w), {.stream = stream});
      bound.run(operands.first, operands.second);
      EXPECT_EQ(elements_of(to_host(bound.matrix()).values()), elements_of(w.values()));
    });
    EXPECT_EQ(y.elements(), (std::vector{7.0, 7.0}));
  }
}

TEST_P(Manners, ATransferFollowsTheStreamsWork) {
  const Tensor x(kFloat, {1, 1, 2}, {3, 3});
  const Array on_gpu = Array::uninitialized_on_cuda(kFloat, x.view().shape, target().gpu->device);
  const Context context{.stream = stream};
  transfer(x.view(), on_gpu.view(), context);
  softmax({Pattern::random({1, 2}, {1, 2}, 1), on_gpu}, on_gpu.view(), Keep::all, target(),
          context);
  transfer(on_gpu.view(), x.view(), context);
  EXPECT_EQ(x.elements(), (std::vector{0.5, 0.5}));
  EXPECT_TRUE(refuses<ArgumentError>("exactly one must be on the host",
                                     [&] { transfer(x.view(), x.view()); }));
  EXPECT_TRUE(refuses<ArgumentError>("both must be", [&] {
    transfer(Tensor(kFloat, {1, 1, 2}, Strides::every_other).view(), on_gpu.view());
  }));
}

TEST_P(Manners, ThreadsShareAPlan) {
  const Plan plan({Op::sparse_dense, Pattern::random({20, 30}, {3, 3}, 0.5), 5}, target());
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&plan, seed] {
      Random random(seed);
      EXPECT_TRUE(runs_right(plan, {.size = 5}, random));
    });
  }
}

TEST_P(Manners, OperandsInTheWrongPlaceAreRefused) {
  const BlockMatrix w = BlockMatrix::ones(Pattern::random({2, 2}, {2, 2}, 1), kFloat);
  const Tensor x(kFloat, {2, 2});
  const Tensor y(kFloat, {2, 2});
  const Tensor values(kFloat, {1, 2, 2});
  const Problem problem{Op::sparse_dense, w.pattern(), 2};
  const auto is_refused = refuses<ArgumentError>;
  Mirror there(target());
  EXPECT_TRUE(is_refused("values is on the host, but out on cuda:",
                         [&] { matmul(w, there(x), there(y)); }));
  EXPECT_TRUE(is_refused("bias is on the host", [&] {
    matmul(there(w), there(x), there(y), {.bias = Tensor(kFloat, {2}).view()});
  }));
  EXPECT_TRUE(is_refused("make it with the target cuda",
                         [&] { Plan(problem).run(there(w), there(x), there(y)); }));
  EXPECT_TRUE(
      is_refused("make it with the target cuda", [&] { return Plan(problem).bind(there(w)); }));
  EXPECT_TRUE(is_refused("the operands are on the host",
                         [&] { Plan(problem, target()).run(w, x.view(), y.view()); }));
  EXPECT_TRUE(is_refused("the bound matrix is on cuda:",
                         [&] { Plan(problem, target()).bind(w).run(x.view(), y.view()); }));
  EXPECT_TRUE(is_refused("the operands are on the host",
                         [&] { softmax(w, values.view(), Keep::all, target()); }));
  EXPECT_TRUE(is_refused("copy it to the host", [&] { return there(w).to_dense(); }));
  EXPECT_TRUE(is_refused("copy it to the host", [&] {
    return BlockMatrix::from_dense(there(x), {1, 1});
  }));
  EXPECT_TRUE(refuses<DeviceError>("there is no cuda:999", [] { Target::cuda(999); }));
}

TILEMUL_ON_EACH_BACKEND(Manners);

}  // namespace
}  // namespace tilemul::test
