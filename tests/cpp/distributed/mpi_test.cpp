// Real ranks, of which mpirun must start four, and what only MPI can show.

#include "tilemul/mpi.hpp"

#include "distributed/ranks.hpp"

namespace tilemul::test {
namespace {

class Mpi : public testing::Environment {
  void SetUp() override {
    EXPECT_TRUE(refuses<Error>("MPI is not running", [] { mpi_exchange(MPI_COMM_WORLD); }));
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  }
  void TearDown() override {
    const Engine survivor = mpi_exchange(MPI_COMM_WORLD);
    MPI_Finalize();
    EXPECT_TRUE(refuses<Error>("MPI is not running", [&] { agree(*survivor, ""); }));
  }
};
const auto* const kMpi = testing::AddGlobalTestEnvironment(new Mpi);

TEST(MpiExchange, RefusesTheNullCommunicator) {
  EXPECT_TRUE(refuses<ArgumentError>("MPI_COMM_NULL", [] { mpi_exchange(MPI_COMM_NULL); }));
}

TEST(MpiExchange, LeavesTheCallersMessagesAlone) {
  int value = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
  Random random(0);
  const Sample whole(Pattern::random({40, 40}, {2, 2}, 0.3), DType::float64, random);
  const Engine engine = mpi_exchange(MPI_COMM_WORLD);
  check_product(DistributedMatrix::scatter(whole.matrix, engine), whole.matrix, random);
  const int own = 42;
  MPI_Send(&own, 1, MPI_INT, engine->rank(), 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(value, own);
}

// For `make release-check`: it takes 9 GB.
TEST(MpiExchange, DISABLED_CarriesMoreThanTwoGibibytes) {
  on_ranks(2, [](const Engine& engine) {
    // Rank 1 adds up rank 0's 1,024 rows.
    constexpr Index kSide = 1024;
    constexpr Index kSize = (Index{1} << 19) + 3;
    const bool lends = engine->rank() == 0;
    const Pattern pattern = Pattern::random({lends ? 0 : 1, kSide}, {1, kSide}, 1);
    const auto matrix = DistributedMatrix::from_local(
        BlockMatrix::ones(pattern, DType::float32), engine,
        {.block_cols = lends ? std::vector<Index>{0} : std::vector<Index>{}});
    std::vector<float> x(matrix.local_shape().cols * kSize);
    for (Index at = 0; at < std::ssize(x); ++at) {
      const Index value = at / kSize + at % kSize % 7;
      x[at] = static_cast<float>(value);
    }
    std::vector<float> y(matrix.local_shape().rows * kSize);
    matrix.matmul({x.data(), {lends ? kSide : 0, kSize}}, {y.data(), {lends ? 0 : 1, kSize}});
    EXPECT_EQ(matrix.bytes_sent(), lends ? (Index{1} << 31) + 3 * 4 * kSide : 0);
    Index wrong = 0;
    for (Index at = 0; at < std::ssize(y); ++at) {
      wrong += static_cast<Index>(y[at]) == kSide * (kSide - 1) / 2 + kSide * (at % 7) ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0);
  });
}

}  // namespace

void on_ranks(int count, const std::function<void(const Engine&)>& body) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm some = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank < count ? 0 : MPI_UNDEFINED, -rank, &some);
  if (some == MPI_COMM_NULL) return;
  const Engine engine = mpi_exchange(some);
  MPI_Comm_free(&some);
  ASSERT_EQ(engine->ranks(), count);
  body(engine);
}

}  // namespace tilemul::test
