#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <new>

#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul::cpu {

/// For a team's workers to call every few milliseconds at least. It leaves the worker's body by an
/// exception once the caller's interrupt check has thrown.
void stop_if_interrupted();

/// The workers of one run. They never wait for each other within a phase, so it does not matter how
/// many threads really carry them.
class Team {
 public:
  /// As many as are useful for a run of so many cycles on one thread.
  Team(double cycles, const Target& target, const Context& context);

  /// While it lives, a team that this thread makes is that thread alone, and hears of the
  /// interrupts of the team around it. For a worker whose items are whole runs.
  class Alone {
   public:
    Alone();
    Alone(const Alone&) = delete;
    Alone& operator=(const Alone&) = delete;
    ~Alone();

   private:
    bool was_alone_;
  };

  [[nodiscard]] int size() const { return size_; }

  /// Calls body(worker) for each worker. The body must not throw, but an interrupt may end a long
  /// run.
  template <class Body>
  void run(const Body& body) const {
    if (size_ == 1 && !is_long_) {
      body(0);
    } else {
      // A reference wrapper fits inside std::function, so this does not allocate.
      run_workers(std::cref(body));
    }
  }

  /// Calls body(worker, begin, end) on even shares of [0, count).
  template <class Body>
  void split(Index count, const Body& body) const {
    run([&](int worker) { body(worker, count * worker / size_, count * (worker + 1) / size_); });
  }

 private:
  void run_workers(const std::function<void(int)>& body) const;

  int size_;
  std::chrono::nanoseconds alone_;
  bool is_long_;
  const ParallelFor& parallel_for_;
};

/// Numbered items, dealt to workers in runs. Each takes its own first, whose data its cache may
/// still hold from the last run, and then helps the others.
class WorkQueue {
 public:
  /// A cache line for each worker.
  struct alignas(64) Cursor {
    std::atomic<Index> next;
    Index end;
  };

  /// Worker w owns the items from first_item(w) up to first_item(w + 1).
  template <class FirstItem>
  WorkQueue(std::byte* memory, int workers, const FirstItem& first_item)
      : cursors_(reinterpret_cast<Cursor*>(memory)), workers_(workers) {
    for (int worker = 0; worker < workers; ++worker) {
      new (cursors_ + worker) Cursor{first_item(worker), first_item(worker + 1)};
    }
  }

  /// Even shares of `count` items.
  static WorkQueue of(Index count, std::byte* memory, int workers) {
    return {memory, workers, [&](int worker) { return count * worker / workers; }};
  }

  template <class Body>
  void drain(int worker, const Body& body) const {
    for (int turn = 0; turn < workers_; ++turn) {
      Cursor& cursor = cursors_[(worker + turn) % workers_];
      while (cursor.next.load(std::memory_order_relaxed) < cursor.end) {
        stop_if_interrupted();
        const Index item = cursor.next.fetch_add(1, std::memory_order_relaxed);
        if (item < cursor.end) body(item);
      }
    }
  }

 private:
  Cursor* cursors_;
  int workers_;
};

}  // namespace tilemul::cpu
