#pragma once

namespace tilemul::cuda {

/// A factor in shared memory, for Hopper's tensor cores: the corner of a part of a Swizzled tile
/// that starts at a multiple of eight rows' bytes.
struct SharedMatrix {
  const void* first;
  /// 32, 64 or 128.
  int row_bytes;
};

/// Where rows lie across the depth, their next 64 elements are in the next tile of 64 × 64.
inline constexpr unsigned kPanelBytes = 8192;

}  // namespace tilemul::cuda
