#pragma once

// What the kernels know of Hopper's tensor cores, which four warps drive together and which work
// while those go on. As for device.hpp, the tests have a version of this header for the host.

#include "cuda/kernels/device.hpp"
#include "cuda/kernels/shared_matrix.hpp"

namespace tilemul::cuda {

TILEMUL_DEVICE std::uint64_t descriptor_of(SharedMatrix matrix) {
  const std::uint64_t swizzle = matrix.row_bytes == 128 ? 1 : matrix.row_bytes == 64 ? 2 : 3;
  const std::uint32_t low = shared_address(matrix.first) / 16 | kPanelBytes / 16 << 16;
  return swizzle << 62 | std::uint64_t{8U * matrix.row_bytes / 16} << 32 | low;
}

/// Between a thread's writes to shared memory and the barrier after which tensor cores read them.
TILEMUL_DEVICE void publish_to_tensor_cores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Keeps the compiler from moving its own use of these registers past this point.
template <std::size_t kCount>
TILEMUL_DEVICE void pin(std::array<std::array<float, 4>, kCount>& sums) {
#pragma unroll
  for (std::size_t i = 0; i < 4 * kCount; ++i)
    asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

template <std::size_t kCount>
TILEMUL_DEVICE void pin(std::array<std::array<std::uint32_t, 4>, kCount>& factor) {
#pragma unroll
  for (std::size_t i = 0; i < 4 * kCount; ++i)
    asm volatile("" : "+r"(factor[i / 4][i % 4])::"memory");
}

/// Before the first product on registers that other instructions have written.
TILEMUL_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
/// Closes a group of products.
TILEMUL_DEVICE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Until all of this warp's groups are done but the newest kPending.
template <int kPending>
TILEMUL_DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// An instruction names each of its registers.
#define TILEMUL_SUMS_4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define TILEMUL_SUMS_8(i) TILEMUL_SUMS_4(i), TILEMUL_SUMS_4(i + 1)
#define TILEMUL_SUMS_16(i) TILEMUL_SUMS_8(i), TILEMUL_SUMS_8(i + 2)
#define TILEMUL_SUMS_32(i) TILEMUL_SUMS_16(i), TILEMUL_SUMS_16(i + 4)
#define TILEMUL_SUMS_64(i) TILEMUL_SUMS_32(i), TILEMUL_SUMS_32(i + 8)
#define TILEMUL_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TILEMUL_NAMES_16 TILEMUL_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TILEMUL_NAMES_32 \
  TILEMUL_NAMES_16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TILEMUL_NAMES_64                                                             \
  TILEMUL_NAMES_32                                                                   \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TILEMUL_WGMMA_OF(type, cols, sums, operands, ...)                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #cols "k16.f32." type "." type \
               " {" TILEMUL_NAMES_##sums "}, " operands ";"                       \
               : TILEMUL_SUMS_##sums(0)                                           \
               : __VA_ARGS__)
#define TILEMUL_WGMMA(cols, ...)                                  \
  if constexpr (kCols == cols && std::is_same_v<Half, Float16>) { \
    TILEMUL_WGMMA_OF("f16", cols, __VA_ARGS__);                   \
  } else if constexpr (kCols == cols) {                           \
    TILEMUL_WGMMA_OF("bf16", cols, __VA_ARGS__);                  \
  }

/// Starts c += a·b, or without kAdds c = a·b, where a is 64×16 and b 16×kCols. A warp has 16 rows
/// of c, each eight columns laid out as for mma. A factor's rows lie along the depth, or across it.
template <class Half, int kCols, bool kAAlongDepth, bool kBAlongDepth, bool kAdds = true>
TILEMUL_DEVICE void start_product(std::array<float, 4>* c, SharedMatrix a, SharedMatrix b) {
#define TILEMUL_FACTORS                                                                   \
  "l"(descriptor_of(a)), "l"(descriptor_of(b)), "n"(int{kAdds}), "n"(int{!kAAlongDepth}), \
      "n"(int{!kBAlongDepth})
  TILEMUL_WGMMA(16, 8, "%8, %9, %10, 1, 1, %11, %12", TILEMUL_FACTORS)
  TILEMUL_WGMMA(32, 16, "%16, %17, %18, 1, 1, %19, %20", TILEMUL_FACTORS)
  TILEMUL_WGMMA(64, 32, "%32, %33, %34, 1, 1, %35, %36", TILEMUL_FACTORS)
  TILEMUL_WGMMA(128, 64, "%64, %65, %66, 1, 1, %67, %68", TILEMUL_FACTORS)
#undef TILEMUL_FACTORS
}

/// The same where each warp has its part of a in registers, as for mma, and b lies across the
/// depth.
template <class Half, int kCols>
TILEMUL_DEVICE void start_product(std::array<float, 4>* c, const std::array<std::uint32_t, 4>& a,
                                  SharedMatrix b) {
#define TILEMUL_FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor_of(b))
  TILEMUL_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", TILEMUL_FACTORS)
  TILEMUL_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", TILEMUL_FACTORS)
#undef TILEMUL_FACTORS
}

}  // namespace tilemul::cuda
