#pragma once

// The host's version of src/cuda/kernels/device.hpp, which says what each primitive means. The
// tests put this one first on the include path, and compile the kernels as C++.

#include <bit>
#include <cmath>
#include <cstring>

#include "cuda/kernels/kernel.hpp"
#include "emulator/runtime.hpp"
#include "emulator/thread_block.hpp"
#include "matrix/scalar.hpp"

#define TILEMUL_DEVICE inline
#define TILEMUL_CALLER const char *file = __builtin_FILE(), int line = __builtin_LINE()

namespace tilemul::cuda {

using emulator::Site;

inline int thread_index() { return emulator::running.index; }
inline int thread_count() { return emulator::running.count; }
inline std::byte* shared_memory() { return emulator::running.shared; }

inline bool barrier_any(bool yes, TILEMUL_CALLER) {
  return emulator::barrier({Site::barrier, file, line}, yes);
}
inline void barrier(TILEMUL_CALLER) { barrier_any(false, file, line); }

template <class T>
T shuffle_xor(T value, int bits, TILEMUL_CALLER) {
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, &value, sizeof(T));
  bytes = emulator::shuffle_xor({Site::shuffle, file, line}, bytes, bits);
  std::memcpy(&value, &bytes, sizeof(T));
  return value;
}

template <class T>
T uniform(T value) {
  return value;
}

inline unsigned opaque(unsigned value) { return value; }
inline int count_bits(std::uint32_t word) { return std::popcount(word); }

inline void copy_async(void* to, const void* from, int bytes, TILEMUL_CALLER) {
  emulator::copy_async({Site::copy, file, line}, to, from, 16, bytes);
}

template <int kBytes>
void copy_or_clear(void* to, const void* from, bool copies, TILEMUL_CALLER) {
  emulator::copy_async({Site::copy, file, line}, to, from, kBytes, copies ? kBytes : 0);
}

using emulator::commit_copies;

template <int kPending>
void wait_for_copies(TILEMUL_CALLER) {
  emulator::wait_for_copies({Site::wait, file, line}, kPending);
}

template <bool kTransposed>
std::array<std::uint32_t, 4> load_matrices(const void* row, TILEMUL_CALLER) {
  return emulator::load_matrices({Site::load_matrices, file, line}, row, kTransposed);
}

template <class Half>
void mma(std::array<float, 4>& c, const std::array<std::uint32_t, 4>& a, std::uint32_t b0,
         std::uint32_t b1, TILEMUL_CALLER) {
  emulator::mma({Site::mma, file, line}, std::is_same_v<Half, BFloat16>, c, a, {b0, b1});
}

template <class To, class From>
To cast(From value) {
  return convert<To>(value);
}

template <class Half>
std::uint32_t pack_pair(float low, float high) {
  return cast<Half>(low).bits | std::uint32_t{cast<Half>(high).bits} << 16;
}

template <class T>
T rounded_product(T a, T b) {
  const volatile T product = a * b;
  return product;
}

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

template <class Body>
Kernel<typename Body::Args> kernel_of() {
  using Args = typename Body::Args;
  static_assert(std::is_trivially_copyable_v<Args>);
  static const emulator::Function function{
      sizeof(Args), Body::kThreads,
      [](const void* args, Place place) { Body::run(*static_cast<const Args*>(args), place); }};
  return {{&function, Body::kThreads, Body::kSharedBytes}};
}

}  // namespace tilemul::cuda
