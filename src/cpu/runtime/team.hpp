#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <new>

#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul::cpu {

/// Throws, to end the worker's body, once the caller's interrupt check has thrown. A team's workers
/// should call it at least every few milliseconds.
void stop_if_interrupted();

/// The workers of one run. They never wait for each other within a phase, so any number of threads
/// can do their work.
class Team {
 public:
  /// Takes as many workers as are useful for a run that would take `cycles` on one thread.
  Team(double cycles, const Target& target, const Context& context);

  /// While this object lives, any team that this thread makes has only this thread, and is
  /// interrupted with the enclosing team. It is for a worker whose items are whole runs.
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

/// Numbered items, of which each worker owns a range. A worker first takes its own items, whose
/// data may still be in its cache from the last run, and then helps the others.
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
