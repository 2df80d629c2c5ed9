#include "support/pages.hpp"

#include <sys/mman.h>

#include <memory>

namespace tilemul {

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  auto left = static_cast<std::size_t>(bytes);
  if (std::align(kHugePage, kHugePage, memory, left) != nullptr)
    madvise(memory, left, MADV_HUGEPAGE);
#endif
}

}  // namespace tilemul
