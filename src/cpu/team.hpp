#pragma once

#include <atomic>
#include <functional>
#include <new>

#include "tilemul/run.hpp"

namespace tilemul::cpu {

/// The workers of one run. They never wait for each other within a phase, so it does not matter how
/// many threads really carry them.
class Team {
 public:
  Team(int wanted, const Context& context);

  [[nodiscard]] int size() const { return size_; }

  /// Calls body(worker) for each worker. The body must not throw.
  template <class Body>
  void run(const Body& body) const {
    if (size_ == 1) {
      body(0);
    } else {
      // A reference wrapper fits inside std::function, so this does not allocate.
      run_in_parallel(std::cref(body));
    }
  }

  /// Calls body(worker, begin, end) on even shares of [0, count).
  template <class Body>
  void split(Index count, const Body& body) const {
    run([&](int worker) { body(worker, count * worker / size_, count * (worker + 1) / size_); });
  }

 private:
  void run_in_parallel(const std::function<void(int)>& body) const;

  int size_;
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
