#pragma once

#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

inline constexpr Index kCacheLine = 64;
inline constexpr Index kHugePage = Index{2} << 20;

/// Asks for huge pages wherever a whole one fits. They make the first touch of memory far cheaper.
void prefer_huge_pages(void* memory, Index bytes);

template <class T>
void reserve_in_huge_pages(std::vector<T>& list, Index count) {
  list.reserve(count);
  prefer_huge_pages(list.data(), count * Index{sizeof(T)});
}

}  // namespace tilemul
