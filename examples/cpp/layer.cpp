// A pruned layer, y = relu(x·Wᵀ + bias), planned once and checked against plain loops.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <tilemul/tilemul.hpp>
#include <vector>

namespace {

constexpr tilemul::Index kBatch = 48;
constexpr tilemul::Index kInputs = 256;
constexpr tilemul::Index kOutputs = 192;

std::vector<float> numbers(tilemul::Index count) {
  std::vector<float> values(count);
  for (tilemul::Index i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i));
  return values;
}

}  // namespace

int main() try {
  const auto pattern = tilemul::Pattern::random({kOutputs, kInputs}, {16, 16}, 0.2);
  const std::vector<float> values = numbers(pattern.num_blocks() * 16 * 16);
  const tilemul::BlockMatrix weights(pattern, {values.data(), {pattern.num_blocks(), 16, 16}});

  const tilemul::Plan plan(
      {.op = tilemul::Op::dense_sparse, .pattern = pattern, .size = kBatch, .transpose = true});
  const tilemul::BoundProduct layer = plan.bind(weights);

  const std::vector<float> x = numbers(kBatch * kInputs);
  const std::vector<float> bias = numbers(kOutputs);
  std::vector<float> y(kBatch * kOutputs);
  layer.run({x.data(), {kBatch, kInputs}}, {y.data(), {kBatch, kOutputs}},
            {.bias = tilemul::ConstView(bias.data(), {kOutputs}),
             .activation = tilemul::Activation::relu});

  const tilemul::Array dense = weights.to_dense();
  const float* w = dense.data<float>();
  double worst = 0;
  for (tilemul::Index i = 0; i < kBatch; ++i) {
    for (tilemul::Index j = 0; j < kOutputs; ++j) {
      double sum = bias[j];
      for (tilemul::Index k = 0; k < kInputs; ++k)
        sum += double{x[i * kInputs + k]} * w[j * kInputs + k];
      worst = std::max(worst, std::abs(std::max(sum, 0.0) - y[i * kOutputs + j]));
    }
  }
  std::cout << "tilemul " << tilemul::version() << " on " << name(plan.target().isa)
            << ": the largest error is " << worst << '\n';
  return worst < 1e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
