#include "cuda/runtime/resident.hpp"

#include <utility>

#include "support/messages.hpp"

namespace tilemul::cuda {
namespace {

void keep_for_good(const std::shared_ptr<void>& memory) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<void>>;
  const std::lock_guard lock(mutex);
  kept->push_back(memory);
}

}  // namespace

const std::byte* Resident::on(int device, bool for_graph) const {
  const std::lock_guard lock(mutex_);
  auto found = copies_.find(device);
  if (found == copies_.end()) {
    const std::shared_ptr<void> memory = allocate(device, host_.size());
    upload(device, memory.get(), host_.data(), host_.size());
    found = copies_.emplace(device, Copy{memory}).first;
  }
  Copy& copy = found->second;
  // A graph may be replayed after a cache has dropped the plan.
  if (for_graph && !std::exchange(copy.is_kept, true)) keep_for_good(copy.memory);
  return static_cast<const std::byte*>(copy.memory.get());
}

std::int32_t narrow(Index number) {
  if (number > kMaxSide)
    fail<ShapeError>("a GPU takes at most ", kMaxSide, " blocks, not ", number);
  return static_cast<std::int32_t>(number);
}

}  // namespace tilemul::cuda
