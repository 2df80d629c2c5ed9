#pragma once

// Loads and stores of elements whose type is known only at run time, and sums across lanes.

#include <cmath>
#include <limits>

#include "cuda/kernels/device.hpp"
#include "cuda/model/tiling.hpp"
#include "matrix/matrix_ref.hpp"
#include "support/numbers.hpp"

namespace tilemul::cuda {

template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Sum>
inline constexpr Sum kInfinity = std::numeric_limits<Sum>::infinity();

/// Neighbouring elements, aligned so that they load and store in the fewest instructions.
template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Pack : std::array<T, kCount> {};

template <int kCount, class T>
TILEMUL_DEVICE Pack<T, kCount> load_pack(const T* first) {
  return *reinterpret_cast<const Pack<T, kCount>*>(first);
}

// These return by value. std::min returns a reference, which forces an array out of its registers.
template <class T>
constexpr T lesser(T a, std::type_identity_t<T> b) {
  return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, std::type_identity_t<T> b) {
  return a < b ? b : a;
}

/// `count`, clamped to between 0 and `most`.
template <class Integer>
constexpr int bounded(Integer count, int most) {
  return static_cast<int>(greater(lesser(count, most), 0));
}

TILEMUL_DEVICE int lane_index() {
  return static_cast<int>(static_cast<unsigned>(thread_index()) % kWarp);
}
TILEMUL_DEVICE int warp_index() {
  return static_cast<int>(static_cast<unsigned>(thread_index()) / kWarp);
}

template <class Function>
TILEMUL_DEVICE auto with_type(DType dtype, const Function& function) {
  if (dtype == DType::float32) return function(float{});
  if (dtype == DType::bfloat16) return function(BFloat16{});
  if (dtype == DType::float16) return function(Float16{});
  return function(double{});
}

/// Calls function.operator()<first, second>(), so that two flags become constants.
template <class Function>
TILEMUL_DEVICE void with_flags(bool first, bool second, const Function& function) {
  if (first && second) return function.template operator()<true, true>();
  if (first) return function.template operator()<true, false>();
  if (second) return function.template operator()<false, true>();
  function.template operator()<false, false>();
}

/// Loads the first element of a matrix.
template <class Sum, class Byte>
TILEMUL_DEVICE Sum load(const BasicMatrixRef<Byte>& matrix) {
  return with_type(matrix.dtype,
                   [&]<class T>(T) { return cast<Sum>(*reinterpret_cast<const T*>(matrix.data)); });
}

template <class Sum>
TILEMUL_DEVICE void store(const MatrixRef& matrix, Sum value) {
  with_type(matrix.dtype, [&]<class T>(T) { *reinterpret_cast<T*>(matrix.data) = cast<T>(value); });
}

/// The elements of a pack that exist.
struct Extent {
  int begin;
  int end;

  [[nodiscard]] constexpr bool holds(int number) const { return number >= begin && number < end; }
};

/// sums += factor × a run along the matrix's first row.
template <class Sum, int kCount, class Byte>
TILEMUL_DEVICE void add_run(Pack<Sum, kCount>& sums, Sum factor, const BasicMatrixRef<Byte>& matrix,
                            Extent extent) {
  with_type(matrix.dtype, [&]<class T>(T) {
    const T* first = reinterpret_cast<const T*>(matrix.data);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (extent.holds(i)) sums[i] += factor * cast<Sum>(first[i * matrix.col_stride]);
    }
  });
}

template <class Sum, int kCount>
TILEMUL_DEVICE void store_run(const MatrixRef& matrix, const Pack<Sum, kCount>& values,
                              Extent extent) {
  with_type(matrix.dtype, [&]<class T>(T) {
    Pack<T, kCount> rounded;
#pragma unroll
    for (int i = 0; i < kCount; ++i) rounded[i] = cast<T>(values[i]);
    if (kCount > 1 && extent.begin <= 0 && extent.end >= kCount && matrix.col_stride == 1 &&
        reinterpret_cast<std::uintptr_t>(matrix.data) % alignof(Pack<T, kCount>) == 0) {
      *reinterpret_cast<Pack<T, kCount>*>(matrix.data) = rounded;
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (extent.holds(i)) reinterpret_cast<T*>(matrix.data)[i * matrix.col_stride] = rounded[i];
    }
  });
}

/// Sums over the lanes whose numbers differ only in the bits from `least` up to `end`, which are
/// powers of two. All those lanes get exactly the same sum.
template <class Sum>
TILEMUL_DEVICE Sum sum_of_lanes(Sum value, int least, int end) {
  for (int bit = least; bit < end; bit *= 2) value += shuffle_xor(value, bit);
  return value;
}

/// Returns the sum over the lanes before this one, and the sum over all lanes.
TILEMUL_DEVICE std::array<int, 2> sums_up_to_lane(int value) {
  int before = 0;
  for (int bit = 1; bit < kWarp; bit *= 2) {
    const int other = shuffle_xor(value, bit);
    before += (lane_index() & bit) != 0 ? other : 0;
    value += other;
  }
  return {before, value};
}

template <class Sum>
TILEMUL_DEVICE Sum greatest_of_lanes(Sum value, int lanes) {
  for (int bit = 1; bit < lanes; bit *= 2) value = std::fmax(value, shuffle_xor(value, bit));
  return value;
}

/// Moves a lane along a row of elements that is stored in blocks, without dividing at each step.
class RowCursor {
 public:
  TILEMUL_DEVICE RowCursor(int first_entry, int width, int lane, int lanes)
      : entry(Index{first_entry} + lane / width),
        col(lane % width),
        width_(width),
        entries_(lanes / width),
        cols_(lanes % width) {}

  TILEMUL_DEVICE void advance() {
    col += cols_;
    const bool wraps = col >= width_;
    col -= wraps ? width_ : 0;
    entry += entries_ + (wraps ? 1 : 0);
  }

  Index entry;
  int col;

 private:
  int width_;
  int entries_;
  int cols_;
};

}  // namespace tilemul::cuda
