#include "tilemul/mpi.hpp"

#include <array>
#include <vector>

#include "support/messages.hpp"

namespace tilemul {
namespace {

bool is_running() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

void check_running() {
  if (!is_running()) fail<Error>("MPI is not running: work between MPI_Init and MPI_Finalize");
}

void check(int status, std::string_view call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail<Error>(call, " failed: ", std::string_view(text.data(), length));
}

class MpiExchange final : public Exchange {
 public:
  explicit MpiExchange(MPI_Comm communicator) {
    check(MPI_Comm_dup(communicator, &communicator_), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &ranks_);
  }

  // A matrix in main() usually outlives MPI_Finalize.
  ~MpiExchange() override {
    if (is_running()) MPI_Comm_free(&communicator_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int ranks() const override { return ranks_; }

  void maximum(std::span<Index> values) override {
    check_running();
    check(MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T,
                        MPI_MAX, communicator_),
          "MPI_Allreduce");
  }

  void all_to_all(std::span<const Index> sent, std::span<Index> received) override {
    check(MPI_Alltoall(sent.data(), 1, MPI_INT64_T, received.data(), 1, MPI_INT64_T, communicator_),
          "MPI_Alltoall");
  }

  void start(std::span<const Message> sends, std::span<const Message> receives) override {
    requests_.assign(sends.size() + receives.size(), MPI_REQUEST_NULL);
    MPI_Request* request = requests_.data();
    for (const auto& [from, bytes] : receives) {
      check(MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, 0,
                      communicator_, request++),
            "MPI_Irecv");
    }
    for (const auto& [to, bytes] : sends) {
      check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, 0, communicator_,
                      request++),
            "MPI_Isend");
    }
    // A long message needs a handshake, and MPI makes progress on that only inside its calls.
    int done = 0;
    check(MPI_Testall(count(), requests_.data(), &done, MPI_STATUSES_IGNORE), "MPI_Testall");
  }

  void wait() override {
    check(MPI_Waitall(count(), requests_.data(), MPI_STATUSES_IGNORE), "MPI_Waitall");
  }

 private:
  [[nodiscard]] int count() const { return static_cast<int>(requests_.size()); }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int ranks_ = 1;
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::shared_ptr<Exchange> mpi_exchange(MPI_Comm communicator) {
  check_running();
  if (communicator == MPI_COMM_NULL) fail<ArgumentError>("the communicator is MPI_COMM_NULL");
  int is_inter = 0;
  MPI_Comm_test_inter(communicator, &is_inter);
  if (is_inter != 0) fail<ArgumentError>("the communicator joins two groups; expected one group");
  return std::make_shared<MpiExchange>(communicator);
}

}  // namespace tilemul
