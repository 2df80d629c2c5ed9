#include "support/allocations.hpp"

#include <malloc.h>

#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

void* counted(void* memory, long sign) {
  if (memory != nullptr)
    tilemul::test::live_bytes += sign * static_cast<long>(malloc_usable_size(memory));
  return memory;
}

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
  return counted(memory, 1);
}

}  // namespace

// NOLINTBEGIN(*-no-malloc)
void* operator new(std::size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return counted(std::malloc(bytes), 1);
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(counted(memory, -1)); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
// NOLINTEND(*-no-malloc)
