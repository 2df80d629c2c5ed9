#include "tilemul/zoltan.hpp"

#include <set>

#include "support/checks.hpp"
#include "support/graphs.hpp"

namespace tilemul::test {
namespace {

// Each test runs with MPI started, on however many ranks there are.
class Mpi : public testing::Environment {
  void SetUp() override {
    EXPECT_TRUE(refuses<Error>("needs MPI to be running",
                               [] { zoltan_partitioner(MPI_COMM_WORLD)(shuffled_mesh(4), {}); }));
    MPI_Init(nullptr, nullptr);
  }
  void TearDown() override { MPI_Finalize(); }
};
const auto* const kMpi = testing::AddGlobalTestEnvironment(new Mpi);

TEST(Zoltan, CutsAMeshWellAndSilently) {
  const Hypergraph mesh = shuffled_mesh(48);
  for (MPI_Comm communicator : {MPI_COMM_WORLD, MPI_COMM_SELF}) {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const std::vector<int> part_of = zoltan_partitioner(communicator)(mesh, {4});
    EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
    EXPECT_LE(volume(mesh, part_of), 4 * 48 * 3 / 2);
    EXPECT_LE(heaviest_part(mesh, part_of), 24 * 24 * 105 / 100);
  }
}

TEST(Zoltan, GivesOneAnswerForOneSeedOnAllRanks) {
  const Hypergraph mesh = shuffled_mesh(24);
  const Partitioner zoltan = zoltan_partitioner(MPI_COMM_WORLD);
  const std::vector<int> first = zoltan(mesh, {.parts = 5, .seed = 1});
  EXPECT_NE(zoltan(mesh, {.parts = 5, .seed = 2}), first);
  std::vector<int> again = zoltan(mesh, {.parts = 5, .seed = 1});
  MPI_Bcast(again.data(), static_cast<int>(again.size()), MPI_INT, 0, MPI_COMM_WORLD);
  EXPECT_EQ(again, first);
}

TEST(Zoltan, FillsEveryPart) {
  Hypergraph graph = shuffled_mesh(4);
  graph.vertex_weights[3] = 1000;
  for (const int parts : {1, 3, 15, 16, 40}) {
    const std::vector<int> part_of = zoltan_partitioner(MPI_COMM_WORLD)(graph, {parts});
    EXPECT_EQ(std::ssize(std::set(part_of.begin(), part_of.end())), std::min(parts, 16));
  }
}

TEST(Zoltan, ServesTheMethods) {
  Random random(0);
  for (const Op op : {Op::sparse_dense, Op::dense_sparse, Op::sampled}) {
    for (const char* method : {"strip", "stripv0", "block"}) {
      const Plan plan({op, Pattern::random({96, 96}, {2, 2}, 0.1), 32}, Target::model(16),
                      {.method = method, .partitioner = zoltan_partitioner(MPI_COMM_WORLD)});
      EXPECT_TRUE(runs_right(plan, {.size = 32}, random));
      EXPECT_EQ(plan.report().idle_tiles, 0);
    }
  }
}

}  // namespace
}  // namespace tilemul::test
