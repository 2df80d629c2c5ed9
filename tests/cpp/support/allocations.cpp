#include "support/allocations.hpp"

#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

void* allocate(std::size_t bytes, std::size_t alignment) {
  ++tilemul::test::allocations;
  auto& own = tilemul::test::thread_allocations;
  own.bytes += static_cast<long>(bytes);
  if (own.until_failure > 0) {
    if (--own.until_failure == 0) throw std::bad_alloc();
  }
  void* memory = nullptr;
  if (bytes > tilemul::test::largest_allocation || posix_memalign(&memory, alignment, bytes) != 0)
    throw std::bad_alloc();
  ++tilemul::test::live_allocations;
  return memory;
}

}  // namespace

// NOLINTBEGIN(*-no-malloc)
void* operator new(std::size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++tilemul::test::live_allocations;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  if (memory != nullptr) --tilemul::test::live_allocations;
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
// NOLINTEND(*-no-malloc)
