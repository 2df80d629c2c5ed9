#include "cpu/runtime/team.hpp"

#include <algorithm>
#include <exception>
#include <thread>
#include <utility>

#include "cpu/model/tiling.hpp"
#include "support/crowding.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"
#include "support/worker_pool.hpp"

namespace tilemul::cpu {
namespace {

using Clock = Crowding::Clock;

constexpr double kCyclesPerNanosecond = 3;
// A run is long from this time on: longer than a thread waits for a core, but too short to notice.
constexpr std::chrono::milliseconds kLong{10};
// Waking a worker takes 10 to 20 microseconds.
constexpr std::chrono::microseconds kWorthWaking{40};

// Ends one phase of a long run, on all its threads, if the caller's interrupt check throws.
class Interruption {
 public:
  struct Stopped : std::exception {};

  static thread_local Interruption* current;

  // Only the calling thread may run the check.
  void poll() noexcept {
    if (std::this_thread::get_id() != caller_ || error_) return;
    thread_local Clock::time_point next;
    if (Clock::now() < next) return;
    // The check may run a product of its own.
    Interruption* const outer = std::exchange(current, nullptr);
    try {
      check_for_interrupt();
    } catch (...) {
      error_ = std::current_exception();
      is_stopped_ = true;
    }
    current = outer;
    next = Clock::now() + std::chrono::milliseconds(10);
  }

  [[nodiscard]] bool is_stopped() const { return is_stopped_.load(std::memory_order_relaxed); }

  void run_worker(const std::function<void(int)>& body, int worker) {
    Interruption* const outer = std::exchange(current, this);
    try {
      body(worker);
    } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch): rethrow() reports the cause.
    }
    current = outer;
    ++finished_;
  }

  // Waits while checking for interrupts. At the end of the parallel region the caller could not
  // check, though another thread may have much work left.
  void wait_for(int workers) {
    const auto spins_until = Clock::now() + std::chrono::milliseconds(5);
    while (finished_ < workers) {
      poll();
      if (Clock::now() > spins_until) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::thread::id caller_ = std::this_thread::get_id();
  std::exception_ptr error_;
  std::atomic<bool> is_stopped_{false};
  std::atomic<int> finished_{0};
};

thread_local Interruption* Interruption::current = nullptr;
thread_local bool is_alone = false;

// Calls run(lead) if `crowding` allows a team, and records the time gained or lost. Returns whether
// it ran. `alone` is the estimated time on one thread.
template <class Run>
bool try_team(Crowding& crowding, int workers, Clock::duration alone, const Run& run) {
  const auto start = Clock::now();
  if (!crowding.allows_team(start)) return false;
  Clock::duration own{};
  run([&own](const auto& share) {
    const auto begin = Clock::now();
    share();
    own = Clock::now() - begin;
  });
  const auto end = Clock::now();
  const Clock::duration waited = end - start - own;
  // A short wait means that the workers shared the work, which is a gain. A longer wait may be due
  // to one large task, so it counts as a loss only if it exceeds `alone`.
  if (waited < std::max<Clock::duration>(own / 2, std::chrono::microseconds(5))) {
    crowding.record(end, own * (workers - 1) - waited);
  } else if (waited > alone) {
    crowding.record(end, -waited);
  }
  return true;
}

void run_short(int workers, Clock::duration alone, const std::function<void(int)>& body) {
  const auto on_team = [&](const Lead& lead) { run_on_threads(workers, body, lead); };
  if (try_team(Crowding::here(), workers, alone, on_team)) return;
  // Sleeping workers get a core even on a full machine, as beside the spinning threads of a BLAS.
  thread_local Crowding pool_crowding([] { return false; });
  const auto on_pool = [&](const Lead& lead) { WorkerPool::here().run(workers, body, lead); };
  if (alone >= kWorthWaking && try_team(pool_crowding, workers, alone, on_pool)) return;
  for (int worker = 0; worker < workers; ++worker) body(worker);
}

}  // namespace

void stop_if_interrupted() {
  Interruption* const interruption = Interruption::current;
  if (interruption == nullptr) return;
  interruption->poll();
  if (interruption->is_stopped()) throw Interruption::Stopped();
}

Team::Alone::Alone() : was_alone_(std::exchange(is_alone, true)) {}
Team::Alone::~Alone() { is_alone = was_alone_; }

Team::Team(double cycles, const Target& target, const Context& context)
    : size_(is_alone ? 1 : useful_threads(cycles, target)),
      alone_(static_cast<Index>(std::min(cycles, 1e18) / kCyclesPerNanosecond)),
      is_long_(!is_alone && alone_ >= kLong),
      parallel_for_(context.parallel_for) {
  if (size_ > 1 && !parallel_for_) size_ = std::min(size_, available_threads());
}

void Team::run_workers(const std::function<void(int)>& body) const {
  if (!is_long_) return parallel_for_ ? parallel_for_(size_, body) : run_short(size_, alone_, body);
  Interruption interruption;
  const auto stoppable = [&](int worker) { interruption.run_worker(body, worker); };
  if (size_ == 1) {
    stoppable(0);
  } else if (parallel_for_) {
    parallel_for_(size_, std::cref(stoppable));
  } else {
    run_on_threads(size_, std::cref(stoppable), [&](const auto& share) {
      share();
      interruption.wait_for(size_);
    });
  }
  interruption.rethrow();
}

}  // namespace tilemul::cpu
