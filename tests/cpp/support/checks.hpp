#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "cpu/model/tiling.hpp"
#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/tensor.hpp"

namespace tilemul::test {

testing::AssertionResult matches(const ConstView& result, const Expected& expected);

/// Succeeds if `action` throws an ErrorType whose message holds `fragment`.
template <class ErrorType>
testing::AssertionResult refuses(std::string_view fragment, const std::function<void()>& action) {
  try {
    action();
  } catch (const ErrorType& error) {
    if (std::string_view(error.what()).find(fragment) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Sets the values that are absent or padding.
void fill_absent(const Tensor& values, const Pattern& pattern, double filler);

/// The operands of one run, to be filled with random numbers.
struct Trial {
  Index size = 1;
  /// `first` is for the sparse values and `second` for the dense operand. In a sampled product,
  /// they are for its left and right operands.
  Strides first = Strides::row_major;
  Strides second = Strides::row_major;
  Strides out = Strides::row_major;
  Dims first_batch{};
  Dims second_batch{};
  /// The epilogue's bias is made at random, as `bias` says.
  Epilogue epilogue{};
  enum class Bias { none, by_column, by_row } bias = Bias::none;
  Context context{};
  /// What absent values and padding hold. With zeros, the CPU can read the values in place.
  double filler = std::numeric_limits<double>::quiet_NaN();
  /// How many elements of the dense operand are set to ∞ or NaN. The values get a quarter as many.
  int non_finite = 0;
  /// If set, these replace the cost model's choice when the plan's schedule runs.
  std::optional<cpu::Tiling> tiling{};
  const cpu::SddmmKernel* sampled_kernel = nullptr;
};

/// Runs the plan, and compares the result with the reference. Padding holds NaN, as does an output
/// that must not be read. A sparse operand is also bound, and must then give the same bits.
testing::AssertionResult runs_right(const Plan& plan, const Trial& trial, Random& random);

}  // namespace tilemul::test
