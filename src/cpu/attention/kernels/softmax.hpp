#pragma once

// The steps of a softmax: along a contiguous row, or down columns with a lane for each.

#include "cpu/primitives.hpp"
#include "cpu/simd/exp.hpp"
#include "matrix/dropout.hpp"

namespace tilemul::cpu::kernels {

template <class V>
static typename V::Vec hidden() {
  return V::splat(static_cast<typename V::Scalar>(-__builtin_inf()));
}

/// Ignores a NaN in `candidate`. The NaN still reaches the sum, through its exponential.
template <class Value>
static Value larger(Value candidate, Value so_far) {
  return candidate > so_far ? candidate : so_far;
}

/// What to subtract from the scores: their maximum, or 0 for −∞, since −∞ minus itself is NaN.
template <class V>
static typename V::Vec shift_for(typename V::Vec maximum) {
  return maximum == hidden<V>() ? typename V::Vec{} : maximum;
}

/// Calls body(first, lanes) for each vector of a row. `lanes` is a constant, except for a tail.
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
  constexpr int kChains = 4;
  const Index stride = args.stride;
  const double scale = args.scale;
  for (Index at = 0; at < args.vectors * Index{sizeof(Vec)}; at += sizeof(Vec)) {
    std::byte* const first = args.scores + at;
    std::byte* const end = first + args.keys * stride;
    // Calls body(row, chain). Independent chains hide each step's latency, which exceeds a load's.
    const auto for_each_row = [&](const auto& body) {
      std::byte* row = first;
      for (; end - row >= kChains * stride; row += kChains * stride)
        unrolled<kChains>([&](int i) { body(row + i * stride, i); });
      for (; row != end; row += stride) body(row, 0);
    };
    const Vec before = load<V>(args.maxima + at);
    Vec maxima[kChains] = {before, before, before, before};
    for_each_row([&](const std::byte* row, int i) { maxima[i] = larger(load<V>(row), maxima[i]); });
    const Vec highest = larger(larger(maxima[0], maxima[1]), larger(maxima[2], maxima[3]));
    // The maximum is raised only if a weight would exceed e², so earlier sums are rarely rescaled.
    const Vec most =
        highest - before > static_cast<typename V::Scalar>(2 / scale) ? highest : before;
    const Vec shift = shift_for<V>(most);
    Vec sum{};
    for_each_row([&](std::byte* row, int /*chain*/) {
      const Vec weight = exp_of_scaled<V>(load<V>(row) - shift, scale);
      sum += weight;
      store<V>(row, weight);
    });
    const Vec factor = exp_of_scaled<V>(before - shift, scale);
    store<V>(args.factors + at, factor);
    store<V>(args.totals + at, V::fma(load<V>(args.totals + at), factor, sum));
    store<V>(args.maxima + at, most);
  }
}

/// Calls body(row, vector, its offset in bytes).
template <class V, class Body>
static void across_panel(const Panel& panel, const Body& body) {
  const auto [data, stride, rows, vectors] = panel;
  for (Index row = 0; row < rows; ++row) {
    for (Index vector = 0; vector < vectors; ++vector)
      body(row, vector, row * stride + vector * Index{sizeof(typename V::Vec)});
  }
}

template <class V>
[[gnu::flatten]] static void scale_rows(const Panel& panel, const std::byte* factors) {
  const auto [data, stride, rows, vectors] = panel;
  for (Index row = 0; row < rows; ++row) {
    const auto factor = reinterpret_cast<const typename V::Scalar*>(factors)[row];
    // After the first chunks, few maxima still rise.
    if (factor == 1) continue;
    std::byte* at = data + row * stride;
    for (int left = vectors; left > 0; --left, at += sizeof(typename V::Vec))
      store<V>(at, load<V>(at) * factor);
  }
}

template <class V>
[[gnu::flatten]] static void cap_scores(const Panel& scores, double cap, std::byte* slopes) {
  using T = typename V::Scalar;
  std::byte* const data = scores.data;
  across_panel<V>(scores, [&](Index, Index, Index at) {
    const auto tangent = hyperbolic_tangent<V>(load<V>(data + at) * static_cast<T>(1 / cap));
    store<V>(data + at, tangent * static_cast<T>(cap));
    if (slopes != nullptr) store<V>(slopes + at, 1 - tangent * tangent);
  });
}

template <class V>
[[gnu::flatten]] static void chain(const Panel& gradients, const std::byte* slopes) {
  std::byte* const data = gradients.data;
  across_panel<V>(gradients, [&](Index, Index, Index at) {
    const typename V::Vec gradient = load<V>(data + at);
    store<V>(data + at, gradient == 0 ? gradient : gradient * load<V>(slopes + at));
  });
}

template <class V>
[[gnu::flatten]] static void drop(const DropArgs& given) {
  using Codes = VectorOf<std::uint32_t, V::kLanes * sizeof(std::uint32_t)>;
  using Kept = decltype(typename V::Vec{} == 0);
  const DropArgs args = given;
  const auto factor = V::splat(static_cast<typename V::Scalar>(args.factor));
  across_panel<V>(args.panel, [&](Index row, Index vector, Index at) {
    Codes codes;
    __builtin_memcpy(&codes, args.lane_codes + vector * V::kLanes, sizeof codes);
    const Kept is_kept =
        __builtin_convertvector(scrambled(codes ^ args.row_codes[row]) >= args.threshold, Kept);
    store<V>(args.panel.data + at,
             load<V>(args.panel.data + at) * (is_kept ? factor : typename V::Vec{}));
  });
}

template <class V>
[[gnu::flatten]] static void add_bias(const Panel& scores, const std::byte* bias) {
  std::byte* const data = scores.data;
  across_panel<V>(scores, [&](Index, Index, Index at) {
    const typename V::Vec term = load<V>(bias + at);
    store<V>(data + at, term == hidden<V>() ? term : load<V>(data + at) + term);
  });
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
      // The forward pass may have rounded a score differently, so this can be above zero.
      const Vec excess = score - shift - log_total;
      const Vec weight = exp_of_scaled<V>(excess > 0 ? Vec{} : excess, 1);
      const Vec slope = weight * (load<V>(gradients + row) - mean);
      store<V>(scores.data + row, score == hidden<V>() ? Vec{} : weight);
      store<V>(gradients + row, score == hidden<V>() ? Vec{} : slope);
    }
  }
}

template <class V>
[[gnu::flatten]] static bool is_finite(const Panel& panel) {
  using Vec = typename V::Vec;
  // Zero times a finite number is zero, and times ∞ or NaN it is NaN.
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
[[gnu::flatten]] static void multiply_visible(const DenseArgs& args, const std::byte* scores) {
  using Vec = typename V::Vec;
  for (Index step = 0; step < args.depth; ++step) {
    for (Index row = 0; row < args.rows; ++row) {
      const Index left = row * args.lhs_row_stride + step * args.lhs_depth_stride;
      if (load_splat<V>(scores + left)[0] == hidden<V>()[0]) continue;
      const Vec factor = load_splat<V>(args.lhs + left);
      for (Index at = 0; at < args.vectors * Index{sizeof(Vec)}; at += sizeof(Vec)) {
        std::byte* const out = args.out + row * args.out_stride + at;
        store<V>(out,
                 V::fma(load<V>(args.rhs + step * args.rhs_stride + at), factor, load<V>(out)));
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
  return {absorb_row<V>,
          absorb_columns<V>,
          scale_rows<V>,
          cap_scores<V>,
          chain<V>,
          drop<V>,
          add_bias<V>,
          differentiate_row<V>,
          differentiate_columns<V>,
          is_finite<V>,
          multiply_visible<V>};
}

}  // namespace tilemul::cpu::kernels
