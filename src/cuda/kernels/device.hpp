#pragma once

// The kernels' only interface to the hardware. The tests run the same kernels on the host by
// replacing this header with tests/cpp/emulator/include/cuda/kernels/device.hpp.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/kernels/kernel.hpp"

#define TILEMUL_DEVICE __device__ __forceinline__

namespace tilemul::cuda {

TILEMUL_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
TILEMUL_DEVICE int thread_count() { return static_cast<int>(blockDim.x); }

TILEMUL_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte memory[];
  return memory;
}

TILEMUL_DEVICE void barrier() { __syncthreads(); }
/// A barrier that also returns whether any thread passed true.
TILEMUL_DEVICE bool barrier_any(bool yes) { return __syncthreads_or(yes) != 0; }

/// The value of the lane whose number differs in these bits. All 32 lanes must call it.
template <class T>
TILEMUL_DEVICE T shuffle_xor(T value, int bits) {
  return __shfl_xor_sync(0xffffffffU, value, bits);
}

/// Tells the compiler that all lanes have the same value, so that a branch on it does not diverge.
template <class T>
TILEMUL_DEVICE T uniform(T value) {
  return __shfl_sync(0xffffffffU, value, 0);
}

/// Makes the compiler keep the value in a register, instead of computing it again at each use.
TILEMUL_DEVICE unsigned opaque(unsigned value) { return __shfl_xor_sync(0xffffffffU, value, 0); }

TILEMUL_DEVICE int count_bits(std::uint32_t word) { return __popc(word); }

TILEMUL_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to fill 16 bytes of shared memory: the first `bytes` from global memory, bypassing the L1
/// cache, and the rest with zeros. Both addresses must be aligned.
TILEMUL_DEVICE void copy_async(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(bytes)
               : "memory");
}

/// Starts to copy kBytes, or to zero them, in fewer instructions than copy_async. Only a copy of 16
/// bytes can bypass the L1 cache.
template <int kBytes>
TILEMUL_DEVICE void copy_or_clear(void* to, const void* from, bool copies) {
  const std::size_t source = __cvta_generic_to_global(from);
  if constexpr (kBytes == 16) {
    asm volatile(
        "{ .reg .pred clear; setp.eq.s32 clear, %2, 0; "
        "cp.async.cg.shared.global [%0], [%1], 16, clear; }" ::"r"(shared_address(to)),
        "l"(source), "r"(int{copies})
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred clear; setp.eq.s32 clear, %2, 0; "
        "cp.async.ca.shared.global [%0], [%1], %3, clear; }" ::"r"(shared_address(to)),
        "l"(source), "r"(int{copies}), "n"(kBytes)
        : "memory");
  }
}

/// Closes a group of this thread's copies, which may be empty.
TILEMUL_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until this thread's groups of copies have landed, except for the newest kPending.
template <int kPending>
TILEMUL_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Loads four 8×8 matrices of halves. Lane 8m + r passes the address of row r of matrix m. Lane 4g
/// + t gets elements 2t and 2t + 1 of row g of each matrix, or of its transpose.
template <bool kTransposed>
TILEMUL_DEVICE std::array<std::uint32_t, 4> load_matrices(const void* row) {
  std::array<std::uint32_t, 4> r;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return r;
}

/// c += a·b for a warp, where a is 16×16 and b 16×8. Lane 4g + t holds columns 2t and 2t + 1 of
/// rows g and g + 8 of c.
template <class Half>
TILEMUL_DEVICE void mma(std::array<float, 4>& c, const std::array<std::uint32_t, 4>& a,
                        std::uint32_t b0, std::uint32_t b1) {
  if constexpr (std::is_same_v<Half, Float16>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

/// Converts between any two element types, and rounds only once.
template <class To, class From>
TILEMUL_DEVICE To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Float16>) {
    return cast<To>(__half2float(__ushort_as_half(value.bits)));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return cast<To>(__bfloat162float(__ushort_as_bfloat16(value.bits)));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {__half_as_ushort(__half(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return {__bfloat16_as_ushort(__nv_bfloat16(value))};
  } else {
    return static_cast<To>(value);
  }
}

/// Two halves in one register.
template <class Half>
TILEMUL_DEVICE std::uint32_t pack_pair(float low, float high) {
  std::uint32_t pair;
  if constexpr (std::is_same_v<Half, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// A product that is never fused with a later addition, so it has the same bits in every kernel.
TILEMUL_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
TILEMUL_DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

/// 2^x in one instruction, within two units in the last place. Subnormal results become zero.
TILEMUL_DEVICE float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

template <class Body>
__global__ void __launch_bounds__(Body::kThreads, 1)
    enter(const __grid_constant__ typename Body::Args args, const Place origin) {
  Body::run(args, {origin.x + blockIdx.x, origin.y + blockIdx.y, origin.z + blockIdx.z});
}

template <class Body>
Kernel<typename Body::Args> kernel_of() {
  return {{reinterpret_cast<const void*>(&enter<Body>), Body::kThreads, Body::kSharedBytes}};
}

}  // namespace tilemul::cuda
