#include "cuda/workload.hpp"

#include "matrix/grid.hpp"

namespace tilemul::test {
namespace {

constexpr DType kFloat = DType::float32;
constexpr Index kKeys = 1040;
enum Input : std::uint8_t { kValues, kDense, kQueries };
enum Result : std::uint8_t { kProduct, kWeights, kOut, kLse, kDq, kDk, kDv };

}  // namespace

Workload::Workload(const Target& target, std::uint64_t seed)
    : pattern_(Pattern::random({2, kKeys}, {2, 10}, 0.95, seed)),
      plan_({Op::sparse_dense, pattern_, 4}, target),
      there_(target),
      workspace_(Array::uninitialized_on_cuda(kFloat, {1024}, target.gpu->device)) {
  const Dims values = values_shape({}, pattern_);
  const Dims queries{1, 1, 2, 4};
  const Dims keys{1, 1, kKeys, 4};
  Random random(seed);
  for (const Dims& shape : {values, keys, queries}) {
    inputs_.emplace_back(kFloat, shape).randomize(random);
    there_(ConstView(inputs_.back().view()));
  }
  for (const Dims& shape :
       {queries, values, queries, queries.without_last(1), queries, keys, keys}) {
    there_(results_.emplace_back(kFloat, shape, std::vector{0.0}));
  }
}

void Workload::run(const Context& context) {
  const auto in = [&](Input input) { return there_(ConstView(inputs_[input].view())); };
  const auto out = [&](Result result) { return there_(results_[result]); };
  const BlockMatrix w(pattern_, in(kValues));
  const AttentionInputs inputs{in(kQueries), in(kDense), in(kDense)};
  const AttentionOptions options{.pattern = pattern_, .bias = w};
  plan_.run(w, in(kDense), out(kProduct), {}, context);
  softmax(w, out(kWeights), Keep::all, plan_.target(), context);
  attention(inputs, {out(kOut), out(kLse)}, options, plan_.target(), context);
  attention_grad(inputs, {out(kOut), out(kLse)}, {in(kQueries)}, {out(kDq), out(kDk), out(kDv)},
                 options, plan_.target(), context);
}

std::vector<double> Workload::take_results() {
  there_.copy_back();
  std::vector<double> all;
  for (const Tensor& result : results_) {
    const std::vector<double> elements = result.elements();
    all.insert(all.end(), elements.begin(), elements.end());
    const std::vector<float> zeros(elements.size());
    copy_bytes(there_(result).data, zeros.data(), std::ssize(zeros) * size_of(kFloat));
  }
  return all;
}

std::span<std::byte> Workload::workspace() const {
  // A workspace need not be aligned.
  return std::span(static_cast<std::byte*>(workspace_.view().data), 4096).subspan(1);
}

}  // namespace tilemul::test
