#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "tilemul/array.hpp"
#include "tilemul/run.hpp"

namespace tilemul::cpu {

/// The parts of the scratch memory: each worker has the private ones, and each matrix of a batch
/// the shared ones.
enum PrivatePart : int { kOperand, kValues, kSums, kSpare, kPrivateParts };
enum SharedPart : int { kStaged, kPartials, kCarry, kSharedParts };

/// The scratch memory that a run needs, in bytes.
struct WorkspaceLayout {
  /// For each worker.
  std::array<Index, kPrivateParts> per_worker{};
  /// For each matrix of a batch that is in progress.
  std::array<Index, kSharedParts> per_matrix{};

  /// For the whole run.
  Index once = 0;

  /// The smallest workspace for a run, which then takes one matrix at a time.
  [[nodiscard]] std::size_t bytes(int workers) const;
};

/// Cuts the caller's workspace, or memory that this thread keeps between runs, into the parts of a
/// layout. Each part starts on a cache line, and one vector may be read past its end.
class Workspace {
 public:
  static constexpr int kQueues = 2;
  static constexpr Index kNoteBytes = 64;

  Workspace(const WorkspaceLayout& parts, int workers, Index matrices, const Context& context);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  /// How many matrices of the batch may be in progress at once.
  [[nodiscard]] Index wave() const { return wave_; }

  /// Room for the cursors of a work queue.
  [[nodiscard]] std::byte* queue(int which) const;
  /// Room for what the calling thread prepares for a worker. It lies apart from the worker's own
  /// parts, since the system places a page near the thread that touches it first.
  [[nodiscard]] std::byte* note_of(int worker) const {
    return queue(kQueues) + worker * kNoteBytes;
  }
  [[nodiscard]] std::byte* of_run() const { return note_of(workers_); }
  [[nodiscard]] std::byte* of_worker(int worker, PrivatePart part) const {
    return workers_start_ + worker * worker_offsets_.back() + worker_offsets_[part];
  }
  [[nodiscard]] std::byte* of_matrix(Index matrix, SharedPart part) const {
    return matrices_start_ + matrix * matrix_offsets_.back() + matrix_offsets_[part];
  }

 private:
  std::optional<Array> owned_;
  std::array<Index, kPrivateParts + 1> worker_offsets_;
  std::array<Index, kSharedParts + 1> matrix_offsets_;
  int workers_;
  Index wave_ = 1;
  std::byte* start_ = nullptr;
  std::byte* workers_start_ = nullptr;
  std::byte* matrices_start_ = nullptr;
};

}  // namespace tilemul::cpu
