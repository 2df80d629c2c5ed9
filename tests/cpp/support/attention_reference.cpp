#include "support/attention_reference.hpp"

#include <cmath>

#include "matrix/dropout.hpp"
#include "matrix/support.hpp"
#include "support/tensor.hpp"

namespace tilemul::test {
namespace {

Expected zeros(Index count) { return {std::vector<double>(count), std::vector<double>(count)}; }

void add(Expected& sums, Index at, double term, double error) {
  sums.values[at] += term;
  sums.tolerances[at] += error;
}

class Reference {
 public:
  Reference(const AttentionInputs& inputs, const AttentionOptions& options, const ConstView& dout,
            const ConstView& dlse, bool in_halves)
      : half_(in_halves ? roundoff(inputs.q.dtype) : 0),
        tiny_(in_halves ? smallest(inputs.q.dtype) : 0),
        inputs_(inputs),
        options_(options),
        q_(elements_of(inputs.q)),
        k_(elements_of(inputs.k)),
        v_(elements_of(inputs.v)),
        dout_(elements_of(dout)),
        dlse_(elements_of(dlse)),
        depth_(inputs.q.shape[3]),
        width_(inputs.v.shape[3]),
        scale_(options.scale.value_or(1 / std::sqrt(std::max<Index>(depth_, 1)))) {
    if (options.pattern) elements_ = options.pattern->to_elements();
    if (options.bias) bias_ = elements_of(options.bias->to_dense().view());
    if (options.mask) std::visit([&](const auto& mask) { spread(mask); }, *options.mask);
    result_ = {zeros(std::ssize(dout_)), zeros(std::ssize(dlse_)), zeros(std::ssize(q_)),
               zeros(std::ssize(k_)),    zeros(std::ssize(v_)),    zeros(std::ssize(bias_))};
  }

  ExpectedAttention run() {
    const Dims& shape = inputs_.q.shape;
    for (Index row = 0; row < std::ssize(dlse_); ++row) {
      add_query(row, visible(row / shape[2] / shape[1], row / shape[2] % shape[1], row));
    }
    for (Expected* each : {&result_.dq, &result_.dk, &result_.dv, &result_.dbias}) {
      add_rounding(*each, inputs_.q.dtype);
    }
    if (half_ > 0) add_rounding(result_.out, inputs_.q.dtype);
    return result_;
  }

 private:
  struct Key {
    Index row;
    Index in_bias;
    double score;
    double magnitude;
    // The derivative of the cap, and dropout's factor.
    double cap_slope = 1;
    double kept = 1;
  };

  [[nodiscard]] static Index entry(const Integers& integers, const Dims& place) {
    Index offset = 0;
    for (int back = 1; back <= integers.shape.size(); ++back)
      offset += place[-back] * integers.strides[-back];
    return integers.data[offset];
  }

  [[nodiscard]] bool are_packed_together(Index sequence, Index position, Index key) const {
    if (!options_.sequences) return true;
    const Integers& all = *options_.sequences;
    const Index row = all.shape.size() > 1 ? sequence % all.shape[0] : 0;
    for (Index i = 1; i < all.shape[-1]; ++i) {
      if (key < entry(all, {row, i}))
        return entry(all, {row, i - 1}) <= position && position < entry(all, {row, i});
    }
    return false;
  }

  [[nodiscard]] bool is_listed(Index sequence, Index head, Index query, Index key) const {
    if (!options_.blocks) return true;
    const auto& [lists, block] = *options_.blocks;
    const Index group = head * lists.shape[1] / inputs_.q.shape[1];
    for (Index i = 0; i < lists.shape[3]; ++i) {
      if (entry(lists, {sequence % lists.shape[0], group, query / block.rows, i}) ==
          key / block.cols)
        return true;
    }
    return false;
  }

  [[nodiscard]] double dropout_factor(Index sequence, Index head, Index query, Index key) const {
    if (options_.dropout == 0 || options_.dropout == 1) return 1 - options_.dropout;
    const Dropout codes{.seed = options_.seed};
    const std::uint32_t drawn = scrambled(
        Dropout::code_of_query(codes.code_of_head(sequence, head), query) ^ codes.code_of_key(key));
    return drawn + 1.0 > std::ldexp(options_.dropout, 32) ? 1 / (1 - options_.dropout) : 0;
  }

  [[nodiscard]] bool sees(Index sequence, Index head, Index position, Index key) const {
    if (position < 0 || key < options_.key_starts[sequence] ||
        key >= options_.key_lengths[sequence] || key < position - options_.window.before ||
        key > position + options_.window.after ||
        (options_.causal != Causal::none && key > position)) {
      return false;
    }
    if (!are_packed_together(sequence, position, key) ||
        !is_listed(sequence, head, position - options_.q_offset[sequence], key)) {
      return false;
    }
    if (!options_.pattern) return true;
    const Pattern& p = *options_.pattern;
    const Index heads = p.num_masks() / (options_.pattern_by_sequence ? inputs_.q.shape[0] : 1);
    const Index group = (options_.pattern_by_sequence ? sequence * heads : 0) + head % heads;
    return elements_[(group * p.shape().rows + position) * p.shape().cols + key] != 0;
  }

  // Turns a mask into additive terms of shape [the mask's leading axes..., queries, keys].
  void spread(const Flags& flags) {
    std::vector<double> terms;
    terms.reserve(flags.shape.product());
    for (Index at = 0; at < flags.shape.product(); ++at) {
      terms.push_back(flags.data[strided_offset(at, flags.shape, flags.strides)] != 0 ? 0
                                                                                      : -INFINITY);
    }
    spread(ConstView(terms.data(), flags.shape));
  }
  void spread(const ConstView& mask) {
    const auto extent = [&](int back) { return back <= mask.rank() ? mask.shape[-back] : 1; };
    const std::vector<double> terms = elements_of(mask);
    mask_leading_ = {extent(4), extent(3)};
    for (Index matrix = 0; matrix < mask_leading_.area(); ++matrix) {
      for (Index query = 0; query < inputs_.q.shape[2]; ++query) {
        for (Index key = 0; key < inputs_.k.shape[2]; ++key)
          bias_.push_back(
              terms[(matrix * extent(2) + query % extent(2)) * extent(1) + key % extent(1)]);
      }
    }
  }

  [[nodiscard]] static Index place_in(const BlockMatrix& bias, Index sequence, Index head,
                                      Index position, Index key) {
    Dims leading = bias.values().shape.without_last(3);
    if (bias.pattern().groups()) leading.push_back(bias.pattern().num_masks());
    const Index heads = leading.size() > 0 ? leading[-1] : 1;
    const Index sequences = leading.size() > 1 ? leading[-2] : 1;
    const Index matrix = sequence % sequences * heads + head % heads;
    return (matrix * bias.shape().rows + position) * bias.shape().cols + key;
  }

  [[nodiscard]] std::vector<Key> visible(Index sequence, Index head, Index row) const {
    const Dims& keys = inputs_.k.shape;
    const Index position = options_.q_offset[sequence] + row % inputs_.q.shape[2];
    const Index first = (sequence * keys[1] + head / (inputs_.q.shape[1] / keys[1])) * keys[2];
    std::vector<Key> found;
    for (Index number = 0; number < keys[2]; ++number) {
      if (!sees(sequence, head, position, number)) continue;
      Key key{first + number, -1, 0, 0};
      if (options_.bias) key.in_bias = place_in(*options_.bias, sequence, head, position, number);
      if (options_.mask) {
        const Index matrix =
            sequence % mask_leading_.rows * mask_leading_.cols + head % mask_leading_.cols;
        key.in_bias = (matrix * inputs_.q.shape[2] + row % inputs_.q.shape[2]) * keys[2] + number;
      }
      if (key.in_bias >= 0) {
        key.score = bias_[key.in_bias];
        key.magnitude = std::abs(key.score);
        if (std::isinf(key.score)) continue;
      }
      double dot = 0;
      for (Index d = 0; d < depth_; ++d) {
        const double term = scale_ * q_[row * depth_ + d] * k_[key.row * depth_ + d];
        dot += term;
        key.magnitude += std::abs(term);
      }
      if (const auto cap = options_.softcap) {
        key.cap_slope = std::pow(std::cosh(dot / *cap), -2);
        dot = *cap * std::tanh(dot / *cap);
      }
      key.score += dot;
      key.kept = dropout_factor(sequence, head, row % inputs_.q.shape[2], number);
      found.push_back(key);
    }
    return found;
  }

  void add_query(Index row, std::vector<Key> keys) {
    double most = std::numeric_limits<double>::lowest();
    for (const Key& key : keys) most = std::max(most, key.score);
    for (Key& key : keys) key.score -= most;
    double total = 0;
    double magnitude = 0;
    for (const Key& key : keys) {
      total += std::exp(key.score);
      magnitude = std::max(magnitude, key.magnitude);
    }
    // A score's absolute error is its weight's relative error. The sums over the keys, the width
    // and all queries add to that. The reference makes the same errors in double precision.
    const Dims& shape = inputs_.q.shape;
    const double steps =
        2 * magnitude * static_cast<double>(depth_ + 4) +
        static_cast<double>(std::ssize(keys) + width_ + shape[0] * shape[1] * shape[2] + 16);
    const double unit = steps * (roundoff(sum_type(inputs_.q.dtype)) + roundoff(DType::float64));
    add(result_.lse, row, most + std::log(total), keys.empty() ? 0 : unit);

    double mean = -dlse_[row];
    double mean_magnitude = std::abs(mean);
    for (const Key& key : keys) {
      for (Index d = 0; d < width_; ++d) {
        const double term = key.kept * std::exp(key.score) / total * v_[key.row * width_ + d];
        add(result_.out, row * width_ + d, term, (unit + half_) * std::abs(term) + tiny_);
        mean += term * dout_[row * width_ + d];
        mean_magnitude += std::abs(term * dout_[row * width_ + d]);
      }
    }
    for (const Key& key : keys) {
      const double weight = std::exp(key.score) / total;
      double slope = -weight * mean;
      // The mean is taken from a result that was rounded twice, and then the slope is rounded.
      double error = (2 * unit + 3 * half_) * weight * mean_magnitude +
                     tiny_ * (1 + weight * static_cast<double>(width_ * (std::ssize(keys) + 1)));
      for (Index d = 0; d < width_; ++d) {
        const double share = key.kept * weight * dout_[row * width_ + d];
        add(result_.dv, key.row * width_ + d, share, (unit + half_) * std::abs(share) + tiny_);
        slope += share * v_[key.row * width_ + d];
        error += (unit + half_) * std::abs(share * v_[key.row * width_ + d]);
      }
      if (key.in_bias >= 0) add(result_.dbias, key.in_bias, slope, error);
      // The cap's slope moves by less than twice the error of score / cap.
      if (options_.softcap) error += std::abs(slope) * unit * (1 + 2 / *options_.softcap);
      slope *= key.cap_slope;
      for (Index d = 0; d < depth_; ++d) {
        const double k = scale_ * k_[key.row * depth_ + d];
        const double q = scale_ * q_[row * depth_ + d];
        add(result_.dq, row * depth_ + d, slope * k, error * std::abs(k));
        add(result_.dk, key.row * depth_ + d, slope * q, error * std::abs(q));
      }
    }
  }

  // The relative and the absolute error of one rounding to a half type, or 0 without `in_halves`.
  double half_;
  double tiny_;
  const AttentionInputs& inputs_;
  const AttentionOptions& options_;
  std::vector<double> q_, k_, v_, dout_, dlse_, bias_;
  std::vector<std::uint8_t> elements_;
  Shape mask_leading_;
  Index depth_;
  Index width_;
  double scale_;
  ExpectedAttention result_;
};

}  // namespace

ExpectedAttention reference_attention(const AttentionInputs& inputs,
                                      const AttentionOptions& options, const ConstView& dout,
                                      const ConstView& dlse, bool in_halves) {
  return Reference(inputs, options, dout, dlse, in_halves).run();
}

}  // namespace tilemul::test
