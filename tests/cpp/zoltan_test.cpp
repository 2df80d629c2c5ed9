#include "tilemul/zoltan.hpp"

#include <set>

#include "distributed/ranks.hpp"
#include "support/graphs.hpp"
#include "tilemul/mpi.hpp"

namespace tilemul::test {
namespace {

// Each test runs with MPI started, on however many ranks there are.
class Mpi : public testing::Environment {
  void SetUp() override {
    EXPECT_TRUE(refuses<Error>("needs MPI to be running",
                               [] { zoltan_partitioner(MPI_COMM_WORLD)(shuffled_mesh(4), {}); }));
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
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

TEST(Zoltan, RepartitionsLocalRows) {
  const Engine engine = mpi_exchange(MPI_COMM_WORLD);
  for (const Shape shape : {Shape{1200, 1200}, Shape{1199, 1200}, Shape{2, 2}, Shape{0, 0}}) {
    Random random(0);
    const Index count = (shape.cols + 1) / 2;
    const Pattern square = band({0, count}, count, 2, 20);
    const Sample whole(
        Pattern::from_bsr({square.indptr().begin(), square.indptr().end()},
                          {square.indices().begin(), square.indices().end()}, {2, 2}, shape),
        DType::float64, random);
    // Dealt like cards, so that all neighbours are on other ranks. Of three, one has no rows.
    LocalOptions options{.block_rows = std::vector<Index>{}};
    for (Index row = 0; row < count; ++row) {
      if (row % std::min(engine->ranks(), 2) == engine->rank()) options.block_rows->push_back(row);
    }
    const Sample local = whole.rows(*options.block_rows);
    const DistributedReport before =
        DistributedMatrix::from_local(local.matrix, engine, options).report();
    options.repartitioner = zoltan_repartitioner(MPI_COMM_WORLD);
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const auto matrix = DistributedMatrix::from_local(local.matrix, engine, options);
    EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
    check_product(matrix, whole.matrix, random);
    check_product(matrix.transposed().with_values(local.values.view()), whole.matrix, random);
    EXPECT_EQ(DistributedMatrix::from_local(local.matrix, engine, options).rows(), matrix.rows());
    if (count < 600) continue;
    EXPECT_LE(matrix.report().exchange_bytes, before.exchange_bytes / 5);
    EXPECT_LE(matrix.report().imbalance, 1.06);
  }
}

TEST(Zoltan, TellsAllRanksOfBadArgumentsOnOne) {
  const Engine engine = mpi_exchange(MPI_COMM_WORLD);
  const BlockMatrix local = BlockMatrix::ones(Pattern::random({9, 7}, {1, 1}, 0.5));
  const auto with = [&](const Repartitioner& odd) {
    return [&, odd] {
      const Repartitioner usual = zoltan_repartitioner(MPI_COMM_WORLD);
      DistributedMatrix::from_local(local, engine,
                                    {.repartitioner = engine->rank() == 0 ? odd : usual});
    };
  };
  EXPECT_TRUE(refuses<ArgumentError>("rank 0: tolerance is -1",
                                     with(zoltan_repartitioner(MPI_COMM_WORLD, -1))));
  EXPECT_TRUE(refuses<ArgumentError>("rank 0: Zoltan's communicator",
                                     with(zoltan_repartitioner(MPI_COMM_NULL))));
}

// Zoltan ends the process where it dislikes a hypergraph.
TEST(Zoltan, RepartitionsTinyAndEmptyShares) {
  const Engine engine = mpi_exchange(MPI_COMM_WORLD);
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Index rows = uniform(random, 0, 30);
    const Shape shape{rows, seed % 2 == 0 ? rows : uniform(random, 1, 30)};
    const double density = pick(random, std::array{0.005, 0.05, 0.3, 1.0});
    const Sample whole(Pattern::random(shape, {1, 1}, density, seed), DType::float32, random);
    const Index cut = uniform(random, 0, rows);
    std::vector<Index> own;
    for (Index row = 0; row < rows; ++row) {
      if ((row < cut ? 0 : engine->ranks() - 1) == engine->rank()) own.push_back(row);
    }
    const Sample local = whole.rows(own);
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const auto matrix = DistributedMatrix::from_local(
        local.matrix, engine, {.repartitioner = zoltan_repartitioner(MPI_COMM_WORLD)});
    EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "")
        << seed;
    check_product(matrix, whole.matrix, random);
  }
}

TEST(Zoltan, TheDocsExampleOfAPlan) {
  const Problem problem{Op::sparse_dense, Pattern::random({96, 96}, {2, 2}, 0.1), 32};
  const Plan plan(problem, Target::ipu_mk2(),
                  {.method = "strip", .partitioner = zoltan_partitioner(MPI_COMM_SELF)});
  Random random(0);
  EXPECT_TRUE(runs_right(plan, {.size = 32}, random));
}

TEST(Zoltan, TheDocsExampleOfADistributedMatrix) {
  const BlockMatrix own = BlockMatrix::ones(Pattern::random({5, 7}, {1, 1}, 1));
  const std::vector<double> x(7, 1);
  std::vector<double> y(99);

  const auto a = DistributedMatrix::from_local(
      own, mpi_exchange(MPI_COMM_WORLD), {.repartitioner = zoltan_repartitioner(MPI_COMM_WORLD)});
  const auto [rows, cols] = a.local_shape();
  a.matmul({x.data(), {cols}}, {y.data(), {rows}});

  y.resize(rows);
  EXPECT_EQ(y, std::vector<double>(rows, 7));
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
