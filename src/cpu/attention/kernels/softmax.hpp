#pragma once

// The steps of a softmax: along a contiguous row, or down columns with a lane for each.

#include "cpu/primitives.hpp"
#include "cpu/simd/exp.hpp"

namespace tilemul::cpu::kernels {

template <class V>
static typename V::Vec hidden() {
  return V::splat(static_cast<typename V::Scalar>(-__builtin_inf()));
}

/// Passes over a NaN in `candidate`, which its exponential then carries into the sum.
template <class Value>
static Value larger(Value candidate, Value so_far) {
  return candidate > so_far ? candidate : so_far;
}

/// What to subtract from scores with this maximum: −∞ minus itself would be NaN.
template <class V>
static typename V::Vec shift_for(typename V::Vec maximum) {
  return maximum == hidden<V>() ? typename V::Vec{} : maximum;
}

/// Calls body(first, lanes) for each vector of a row. All but the last have constant lanes.
template <class V, class Body>
static void along_row(Index count, const Body& body) {
  Index first = 0;
  for (; first + V::kLanes <= count; first += V::kLanes) body(first, V::kLanes);
  if (first < count) body(first, static_cast<int>(count - first));
}

template <class V>
[[gnu::flatten]] static void absorb_row(const AbsorbArgs& args) {
  using T = typename V::Scalar;
  using Vec = typename V::Vec;
  const Index count = args.keys;
  auto* scores = reinterpret_cast<T*>(args.scores);
  auto* maximum = reinterpret_cast<T*>(args.maxima);
  auto* total = reinterpret_cast<T*>(args.totals);
  Vec lane{};
  unrolled<V::kLanes>([&](int i) { lane[i] = static_cast<T>(i); });
  const auto scores_at = [&](Index first, int lanes) {
    if (lanes == V::kLanes) return V::load(scores + first);
    return lane < static_cast<T>(lanes) ? load_first<V>(scores + first, lanes) : hidden<V>();
  };

  Vec maxima = hidden<V>();
  along_row<V>(count, [&](Index i, int lanes) { maxima = larger(scores_at(i, lanes), maxima); });
  T most = *maximum;
  unrolled<V::kLanes>([&](int i) { most = larger<T>(maxima[i], most); });
  const Vec shift = shift_for<V>(V::splat(most));
  Vec sum{};
  along_row<V>(count, [&](Index i, int lanes) {
    const Vec weight = exp_of_negative<V>(scores_at(i, lanes) - shift);
    sum += weight;
    store_first<V>(scores + i, weight, lanes);
  });
  const T factor = exp_of_negative<V>(V::splat(*maximum) - shift)[0];
  *reinterpret_cast<T*>(args.factors) = factor;
  *total = *total * factor + V::sum(sum);
  *maximum = most;
}

template <class V>
[[gnu::flatten]] static void absorb_columns(const AbsorbArgs& args) {
  using Vec = typename V::Vec;
  const Index stride = args.stride;
  for (Index at = 0; at < args.vectors * Index{sizeof(Vec)}; at += sizeof(Vec)) {
    std::byte* const first = args.scores + at;
    std::byte* const end = first + args.keys * stride;
    const Vec before = load<V>(args.maxima + at);
    // Two chains, since a comparison takes longer than a load.
    Vec most = before;
    Vec other = load<V>(end - stride);
    for (const std::byte* row = first; row + stride < end; row += 2 * stride) {
      most = larger(load<V>(row), most);
      other = larger(load<V>(row + stride), other);
    }
    most = larger(other, most);
    const Vec shift = shift_for<V>(most);
    Vec sum{};
    for (std::byte* row = first; row != end; row += stride) {
      const Vec weight = exp_of_negative<V>(load<V>(row) - shift);
      sum += weight;
      store<V>(row, weight);
    }
    const Vec factor = exp_of_negative<V>(before - shift);
    store<V>(args.factors + at, factor);
    store<V>(args.totals + at, V::fma(load<V>(args.totals + at), factor, sum));
    store<V>(args.maxima + at, most);
  }
}

template <class V>
[[gnu::flatten]] static void scale_columns(const Panel& panel, const std::byte* factors) {
  using Vec = typename V::Vec;
  const Index stride = panel.stride;
  for (Index at = 0; at < panel.vectors * Index{sizeof(Vec)}; at += sizeof(Vec)) {
    const Vec factor = load<V>(factors + at);
    std::byte* const end = panel.data + at + panel.rows * stride;
    for (std::byte* row = panel.data + at; row != end; row += stride) {
      store<V>(row, load<V>(row) * factor);
    }
  }
}

template <class V>
[[gnu::flatten]] static void add_bias(const Panel& scores, const std::byte* bias) {
  using Vec = typename V::Vec;
  const Index row_bytes = scores.vectors * Index{sizeof(Vec)};
  for (Index row = 0; row < scores.rows * scores.stride; row += scores.stride) {
    for (Index at = row; at < row + row_bytes; at += sizeof(Vec)) {
      const Vec term = load<V>(bias + at);
      store<V>(scores.data + at, term == hidden<V>() ? term : load<V>(scores.data + at) + term);
    }
  }
}

template <class V>
[[gnu::flatten]] static void differentiate_columns(const GradientArgs& args) {
  using Vec = typename V::Vec;
  const Panel scores = args.scores;
  std::byte* const gradients = args.gradients;
  for (Index at = 0; at < scores.vectors * Index{sizeof(Vec)}; at += sizeof(Vec)) {
    const Vec shift = load<V>(args.shifts + at);
    const Vec log_total = load<V>(args.log_totals + at);
    const Vec mean = load<V>(args.means + at);
    for (Index row = at; row < at + scores.rows * scores.stride; row += scores.stride) {
      const Vec score = load<V>(scores.data + row);
      // The forward pass may have rounded a score otherwise, so this can be above zero.
      const Vec excess = score - shift - log_total;
      const Vec weight = exp_of_negative<V>(excess > 0 ? Vec{} : excess);
      const Vec slope = weight * (load<V>(gradients + row) - mean);
      store<V>(scores.data + row, score == hidden<V>() ? Vec{} : weight);
      store<V>(gradients + row, score == hidden<V>() ? Vec{} : slope);
    }
  }
}

template <class V>
[[gnu::flatten]] static bool is_finite(const Panel& panel) {
  using Vec = typename V::Vec;
  // Zero times a number is zero, and times anything else NaN.
  Vec zeros{};
  for (Index row = 0; row < panel.rows; ++row) {
    Vec in_row{};
    for (Index at = 0; at < panel.vectors * Index{sizeof(Vec)}; at += sizeof(Vec)) {
      in_row = V::fma(load<V>(panel.data + row * panel.stride + at), Vec{}, in_row);
    }
    zeros += in_row;
  }
  return V::sum(zeros) == 0;
}

template <class V>
[[gnu::flatten]] static void multiply_visible(const VisibleArgs& visible) {
  using Vec = typename V::Vec;
  const auto [args, scores, lie_as_rhs] = visible;
  for (Index step = 0; step < args.depth; ++step) {
    for (Index row = 0; row < args.rows; ++row) {
      const Index left = row * args.lhs_row_stride + step * args.lhs_depth_stride;
      const Vec factor = load_splat<V>(args.lhs + left);
      for (Index at = 0; at < args.vectors * Index{sizeof(Vec)}; at += sizeof(Vec)) {
        const Index right = step * args.rhs_stride + at;
        const Vec score = lie_as_rhs ? load<V>(scores + right) : load_splat<V>(scores + left);
        std::byte* const out = args.out + row * args.out_stride + at;
        const Vec sum = load<V>(out);
        store<V>(out, score == hidden<V>() ? sum : V::fma(load<V>(args.rhs + right), factor, sum));
      }
    }
  }
}

template <class V>
[[gnu::flatten]] static void differentiate_row(const std::byte* weights, std::byte* gradients,
                                               Index count) {
  using Vec = typename V::Vec;
  const auto* y = reinterpret_cast<const typename V::Scalar*>(weights);
  auto* dy = reinterpret_cast<typename V::Scalar*>(gradients);
  const auto weighted = [&](Index i, int lanes, Vec mean) {
    const Vec weight = load_first<V>(y + i, lanes);
    return weight == 0 ? Vec{} : weight * (load_first<V>(dy + i, lanes) - mean);
  };
  Vec sum{};
  along_row<V>(count, [&](Index i, int lanes) { sum += weighted(i, lanes, Vec{}); });
  const Vec mean = V::splat(V::sum(sum));
  along_row<V>(
      count, [&](Index i, int lanes) { store_first<V>(dy + i, weighted(i, lanes, mean), lanes); });
}

template <class V>
static constexpr SoftmaxKernels make_softmax_kernels() {
  return {absorb_row<V>,        absorb_columns<V>,        scale_columns<V>, add_bias<V>,
          differentiate_row<V>, differentiate_columns<V>, is_finite<V>,     multiply_visible<V>};
}

}  // namespace tilemul::cpu::kernels
