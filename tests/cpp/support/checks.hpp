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
  /// Of the values or of A, of the dense operand or of B, and of the output.
  Strides first = Strides::row_major;
  Strides second = Strides::row_major;
  Strides out = Strides::row_major;
  Dims first_batch{};
  Dims second_batch{};
  /// Its bias is made from the next field.
  Epilogue epilogue{};
  enum class Bias { none, by_column, by_row } bias = Bias::none;
  Context context{};
  /// What the values hold where they are absent or padding. Zeros can be multiplied where they lie.
  double filler = std::numeric_limits<double>::quiet_NaN();
  /// How many elements of a product's dense operand, and of its values, are infinite or NaN.
  int non_finite = 0;
  /// Runs the plan's schedule with these instead of the cost model's choice.
  std::optional<cpu::Tiling> tiling{};
  const cpu::SddmmKernel* sampled_kernel = nullptr;
};

/// Runs the plan and judges it by the reference. Padding, and an output that must not be read, hold
/// NaN. A sparse operand is also bound, which must give the same bits.
testing::AssertionResult runs_right(const Plan& plan, const Trial& trial, Random& random);

}  // namespace tilemul::test
