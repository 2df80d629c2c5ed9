#include "cpu/runtime/workspace.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/runtime/team.hpp"
#include "matrix/support.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// Small matrices of a batch go through the phases together, up to about this much memory.
constexpr Index kWaveBytes = Index{2} << 20;
// Fresh pages cost more than a small product, so a thread keeps scratch memory up to this size.
constexpr Index kMostKeptBytes = Index{64} << 20;

thread_local std::optional<Array> kept;

Index bytes_of(const Array& array) { return array.view().shape[0] * size_of(DType::float64); }

Index padded(Index bytes) { return bytes == 0 ? 0 : round_up(bytes, kCacheLine) + kCacheLine; }

template <std::size_t kParts>
std::array<Index, kParts + 1> offsets_of(const std::array<Index, kParts>& sizes) {
  std::array<Index, kParts + 1> offsets{};
  for (std::size_t part = 0; part < kParts; ++part)
    offsets[part + 1] = offsets[part] + padded(sizes[part]);
  return offsets;
}

Index fixed_bytes(const WorkspaceLayout& parts, int workers) {
  const Index cursors = Workspace::kQueues * Index{sizeof(WorkQueue::Cursor)};
  return kCacheLine + padded(parts.once) +
         workers * (cursors + Workspace::kNoteBytes + offsets_of(parts.per_worker).back());
}

}  // namespace

std::size_t WorkspaceLayout::bytes(int workers) const {
  return fixed_bytes(*this, workers) + offsets_of(per_matrix).back();
}

Workspace::Workspace(const WorkspaceLayout& parts, int workers, Index matrices,
                     const Context& context)
    : worker_offsets_(offsets_of(parts.per_worker)),
      matrix_offsets_(offsets_of(parts.per_matrix)),
      workers_(workers) {
  const Index fixed = fixed_bytes(parts, workers);
  const Index per_matrix = matrix_offsets_.back();
  const Index given = std::ssize(context.workspace);
  if (given != 0 && given < fixed + per_matrix) {
    fail<ArgumentError>("the workspace has ", given, " bytes; this run needs ", fixed + per_matrix);
  }
  const Index room = given == 0 ? kWaveBytes : std::min(kWaveBytes, given - fixed);
  wave_ = per_matrix == 0 ? matrices : std::max<Index>(1, std::min(matrices, room / per_matrix));

  std::byte* memory = context.workspace.data();
  if (given == 0) {
    // This empties `kept`, since a caller's parallel-for may start another run on this thread.
    owned_ = std::exchange(kept, std::nullopt);
    const Index needed = fixed + wave_ * per_matrix;
    if (!owned_ || bytes_of(*owned_) < needed) {
      owned_.reset();
      // On small pages, a panel the size of the L2 cache maps unevenly onto its sets.
      const Index bytes = needed >= kHugePage / 2 ? round_up(needed, kHugePage) : needed;
      owned_ = Array::uninitialized(DType::float64, {ceil_div(bytes, size_of(DType::float64))});
    }
    memory = static_cast<std::byte*>(owned_->view().data);
  }
  start_ =
      memory + (kCacheLine - reinterpret_cast<std::uintptr_t>(memory) % kCacheLine) % kCacheLine;
  workers_start_ = of_run() + padded(parts.once);
  matrices_start_ = workers_start_ + workers * worker_offsets_.back();
}

Workspace::~Workspace() {
  if (owned_ && bytes_of(*owned_) <= kMostKeptBytes) kept = std::move(owned_);
}

std::byte* Workspace::queue(int which) const {
  return start_ + Index{which} * workers_ * sizeof(WorkQueue::Cursor);
}

}  // namespace tilemul::cpu
