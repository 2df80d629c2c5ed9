#include "support/worker_pool.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>

#include "support/system_load.hpp"

namespace tilemul {
namespace {

using Clock = std::chrono::steady_clock;

// A few times the cost of being woken, which bridges the gap between the phases of one product.
constexpr std::chrono::microseconds kSpin{40};
// Linux's default. A thread on macOS would get a sixteenth of it.
constexpr std::size_t kStackBytes = std::size_t{8} << 20;

thread_local bool is_in_run = false;

}  // namespace

// A thread, and the share of the work that the caller has offered it.
class alignas(64) WorkerPool::Worker {
 public:
  // Null if the system has no thread to give. A run must not throw, so this avoids operator new.
  static Worker* start(int number) {
    auto* worker = static_cast<Worker*>(std::aligned_alloc(alignof(Worker), sizeof(Worker)));
    if (worker == nullptr) return nullptr;
    std::construct_at(worker)->number_ = number;
    const auto serve = [](void* self) -> void* {
      static_cast<Worker*>(self)->serve();
      return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    const int error = pthread_create(&worker->thread_, &attributes, serve, worker);
    pthread_attr_destroy(&attributes);
    if (error != 0) release(std::exchange(worker, nullptr));
    return worker;
  }

  static void end(Worker* worker) {
    worker->set(State::ended);
    pthread_join(worker->thread_, nullptr);
    release(worker);
  }

  Worker*& next() { return next_; }

  void offer(const std::function<void(int)>& body, int callers_processor) {
    body_ = &body;
    callers_processor_ = callers_processor;
    set(State::offered);
  }

  // Fails if the worker has begun the share.
  bool withdraw() { return change(State::offered, State::idle); }

  void wait_until_idle() {
    while (state_ != State::idle) wait_while(State::working);
  }

 private:
  enum class State : std::uint8_t { idle, offered, working, ended };

  static void release(Worker* worker) {
    std::destroy_at(worker);
    std::free(worker);  // NOLINT(*-no-malloc)
  }

  void serve() {
    is_in_run = true;
    while (state_ != State::ended) {
      wait_while(State::idle);
      // With no core idle, Linux wakes a thread on its waker's, where the two would take turns.
      leave_processor(callers_processor_);
      if (!change(State::offered, State::working)) continue;
      (*body_)(number_);
      set(State::idle);
    }
  }

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  void set(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    // A sleeper holds the lock from its last look at the state until it sleeps.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

  // May return early, as when an offer was withdrawn before the worker woke.
  void wait_while(State state) {
    const auto spins_until = Clock::now() + kSpin;
    while (Clock::now() < spins_until) {
      if (state_ != state) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (state_ == state) changed_.wait(lock);  // NOLINT(*-spuriously-wake-up-functions)
    --sleepers_;
  }

  std::atomic<State> state_{State::idle};
  std::atomic<int> sleepers_{0};
  std::atomic<int> callers_processor_{-1};
  int number_ = 0;
  const std::function<void(int)>* body_ = nullptr;
  Worker* next_ = nullptr;
  pthread_t thread_{};
  std::mutex mutex_;
  std::condition_variable changed_;
};

WorkerPool& WorkerPool::here() {
  thread_local WorkerPool pool;
  return pool;
}

bool WorkerPool::is_running() { return is_in_run; }

void WorkerPool::run(int count, const std::function<void(int)>& body, const Lead& lead) {
  const bool was_in_run = std::exchange(is_in_run, true);
  const int processor = current_processor();
  int helpers = 0;
  for (Worker** link = &first_; !was_in_run && helpers < count - 1; link = &(*link)->next()) {
    if (*link == nullptr) *link = Worker::start(helpers + 1);
    if (*link == nullptr) break;
    (*link)->offer(body, processor);
    ++helpers;
  }
  const auto for_helpers = [&](const auto& act) {
    Worker* worker = first_;
    for (int number = 1; number <= helpers; ++number, worker = worker->next()) act(*worker, number);
  };
  const auto share = [&] {
    if (count > 0) body(0);
    for (int number = helpers + 1; number < count; ++number) body(number);
    for_helpers([&](Worker& worker, int number) {
      if (worker.withdraw()) body(number);
    });
  };
  lead ? lead(std::cref(share)) : share();
  for_helpers([](Worker& worker, int /*number*/) { worker.wait_until_idle(); });
  is_in_run = was_in_run;
}

void WorkerPool::stop() {
  while (!is_in_run && first_ != nullptr) Worker::end(std::exchange(first_, first_->next()));
}

}  // namespace tilemul
