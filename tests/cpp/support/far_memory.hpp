#pragma once

#include <sys/mman.h>

#include <new>

#include "tilemul/tilemul.hpp"

namespace tilemul::test {

/// Three rows of floats, the last of which starts at element 2³¹. Only touched pages take memory.
class FarMemory {
 public:
  static constexpr Index kStride = Index{1} << 30;

  FarMemory()
      : pages_(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (pages_ == MAP_FAILED) throw std::bad_alloc();
  }
  FarMemory(const FarMemory&) = delete;
  FarMemory& operator=(const FarMemory&) = delete;
  ~FarMemory() { munmap(pages_, kBytes); }

  [[nodiscard]] float* data() const { return static_cast<float*>(pages_); }

 private:
  static constexpr Index kBytes = (2 * kStride + 64) * Index{sizeof(float)};
  void* pages_;
};

}  // namespace tilemul::test
