#pragma once

#include <functional>

#include "support/threads.hpp"

namespace tilemul {

/// The threads of a build without OpenMP, and of any build while other threads crowd the cores.
///
/// OpenMP's idle workers spin, and so use up their turn on a shared core, and a parallel region
/// cannot end until each of them has run. These workers sleep, so the system runs them as soon as
/// they are woken, and the caller takes over any share that its worker has not begun.
class WorkerPool {
 public:
  WorkerPool() = default;
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool() { stop(); }

  /// The calling thread's pool.
  static WorkerPool& here();

  /// Whether the calling thread is inside a run of any pool, as its caller or as a worker.
  static bool is_running();

  /// Does what run_on_threads does. A run inside another stays on the calling thread.
  void run(int count, const std::function<void(int)>& body, const Lead& lead = {});

  /// Ends the workers, unless they are in a run. The next run starts new ones.
  void stop();

 private:
  class Worker;

  Worker* first_ = nullptr;
};

}  // namespace tilemul
