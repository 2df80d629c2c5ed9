#include "tilemul/attention.hpp"

#include <cmath>

#include "api/devices.hpp"
#include "backend/buffers.hpp"
#include "cpu/model/machine.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

constexpr std::array<std::string_view, 4> kCausalNames{"none", "start", "end", "at_offset"};

// A log-sum-exp has three axes, and becomes one column.
template <class Void>
Heads<ByteOf<Void>> heads_of(const BasicView<Void>& view) {
  const Index col_stride = view.rank() == 4 && view.shape[3] > 1 ? view.strides[3] : 1;
  return {{static_cast<ByteOf<Void>*>(view.data), view.dtype, view.strides[2], col_stride},
          view.strides[0],
          view.strides[1]};
}

template <class Void>
Results<ByteOf<Void>> results_of(const AttentionResults<BasicView<Void>>& results) {
  return {heads_of(results.out),
          results.lse ? std::optional(heads_of(*results.lse)) : std::nullopt};
}

// One number for each sequence.
std::vector<Index> spread(const std::vector<Index>& given, Index batch, Index otherwise,
                          Range allowed, std::string_view argument) {
  if (given.size() > 1 && std::ssize(given) != batch) {
    fail<ShapeError>(argument, " has ", given.size(), " entries; expected 1, or the batch's ",
                     batch);
  }
  for (const Index value : given) check_between(argument, value, allowed.begin, allowed.end);
  if (given.size() > 1) return given;
  std::vector<Index> same(batch, given.empty() ? otherwise : given[0]);
  return same;
}

std::vector<Sequence> sequences_of(const AttentionOptions& options, Index batch, Index queries,
                                   Index keys) {
  const bool has_offset = !options.q_offset.empty();
  if (options.causal == Causal::at_offset && !has_offset && queries != keys) {
    fail<ArgumentError>("causal is ambiguous for ", queries, " queries and ", keys,
                        " keys; say 'start' or 'end', or give q_offset");
  }
  const auto offsets = spread(options.q_offset, batch, 0, {-kMaxSide, kMaxSide}, "q_offset");
  const auto starts = spread(options.key_starts, batch, 0, {0, keys}, "key_starts");
  const auto lengths = spread(options.key_lengths, batch, keys, {0, keys}, "key_lengths");
  std::vector<Sequence> sequences;
  for (Index i = 0; i < batch; ++i) {
    Index offset = offsets[i];
    if (options.causal == Causal::start) offset = 0;
    if (options.causal == Causal::end) offset = lengths[i] - queries;
    if (has_offset && offset != offsets[i]) {
      fail<ArgumentError>("q_offset is ", offsets[i], ", but causal '",
                          kCausalNames.at(static_cast<std::size_t>(options.causal)), "' means ",
                          offset);
    }
    sequences.push_back({offset, {std::min(starts[i], lengths[i]), lengths[i]}});
  }
  return sequences;
}

void check_covers(const Pattern& pattern, const AttentionCall& call) {
  if (pattern.groups().value_or(call.heads) != call.heads) {
    fail<ShapeError>("the pattern has ", pattern.num_masks(), " groups, but q has ", call.heads,
                     " heads; it needs a group for each, or no groups");
  }
  for (const Sequence& sequence : call.sequences) {
    const Index positions = call.queries == 0 ? 0 : sequence.offset + call.queries;
    if (positions > pattern.shape().rows || sequence.keys.end > pattern.shape().cols) {
      fail<ShapeError>("the pattern is ", pattern.shape(), ", and does not cover ", positions,
                       " query positions and ", sequence.keys.end, " keys");
    }
  }
}

void check_bias(const BlockMatrix& bias, const Pattern& pattern, const AttentionCall& call) {
  if (bias.pattern() != pattern) {
    fail<PatternError>("bias has another pattern (", describe(bias.pattern()), ") than attention (",
                       describe(pattern), ")");
  }
  if (bias.is_transposed()) fail<ArgumentError>("bias is a transposed matrix; pass the original");
  check_readable(bias.values(), "bias");
  const Index batch = std::ssize(call.sequences);
  const Dims full = pattern.groups() ? Dims{batch} : Dims{batch, call.heads};
  const Dims leading = bias.values().shape.without_last(3);
  bool fits = leading.size() <= full.size();
  for (int back = 1; fits && back <= leading.size(); ++back) {
    fits = leading[-back] == 1 || leading[-back] == full[-back];
  }
  if (!fits) {
    fail<ShapeError>("bias has the leading axes ", leading, ", which do not broadcast to ", full);
  }
}

// Without a pattern, an absent block of the bias could mean zeros, as in any matrix, or hidden
// keys, as in a pattern. So the call must not depend on which.
void check_no_block_is_missed(const Pattern& stored, const AttentionCall& call) {
  const auto [height, width] = stored.block();
  const Index per_group = stored.grid().rows;
  if (stored.num_blocks() == stored.num_masks() * stored.grid().area() || call.queries == 0) return;
  for (const Sequence& sequence : call.sequences) {
    const Index end = sequence.offset + call.queries;
    for (Index first = std::max<Index>(sequence.offset, 0); first < end;) {
      const Index row = first / height;
      const Index next = std::min(end, (row + 1) * height);
      const Range keys{std::max(sequence.keys.begin, first - call.window.before),
                       std::min(sequence.keys.end, next + call.window.after)};
      first = next;
      for (Index group = 0; group < stored.num_masks() && keys.size() > 0; ++group) {
        const auto own = columns_of(stored, group * per_group + row);
        Index column = keys.begin / width;
        for (auto at = std::ranges::lower_bound(own, column);
             at != own.end() && *at == column && column * width < keys.end; ++at) {
          ++column;
        }
        if (column * width >= keys.end) continue;
        fail<PatternError>(
            "bias has no block at block row ", row, ", column ", column,
            ", whose keys nothing else hides. To hide the keys of absent blocks, "
            "pass the bias's pattern as attention's too. To add zero there, store "
            "those blocks, which from_dense drops: with_pattern on a full pattern does");
      }
    }
  }
}

Window window_of(const AttentionOptions& options) {
  check_not_negative("the window's before", options.window.before);
  check_not_negative("the window's after", options.window.after);
  return {std::min(options.window.before, Window::kUnlimited),
          std::min(options.window.after, options.causal == Causal::none ? Window::kUnlimited : 0)};
}

AttentionCall attention_call(const AttentionInputs& inputs, const AttentionOptions& options) {
  const auto& [q, k, v] = inputs;
  attention_shape(q.shape, k.shape, v.shape);
  for (const auto& [view, name] : {std::pair(q, "q"), std::pair(k, "k"), std::pair(v, "v")}) {
    check_readable(view, name);
    if (view.dtype != q.dtype)
      fail<DTypeError>(name, " has dtype ", view.dtype, ", but q has ", q.dtype);
  }
  const double scale = options.scale.value_or(1 / std::sqrt(real(std::max<Index>(q.shape[3], 1))));
  if (!std::isfinite(scale)) fail<ArgumentError>("scale is ", scale, "; it must be finite");
  AttentionCall call{.device = q.device,
                     .sequences = sequences_of(options, q.shape[0], q.shape[2], k.shape[2]),
                     .heads = q.shape[1],
                     .key_heads = k.shape[1],
                     .queries = q.shape[2],
                     .keys = k.shape[2],
                     .depth = q.shape[3],
                     .value_depth = v.shape[3],
                     .q = heads_of(q),
                     .k = heads_of(k),
                     .v = heads_of(v),
                     .pattern = options.pattern,
                     .window = window_of(options),
                     .scale = scale,
                     .bias = std::nullopt};
  if (options.bias) {
    const Pattern pattern = options.pattern.value_or(options.bias->pattern());
    check_bias(*options.bias, pattern, call);
    call.pattern = pattern;
    call.bias = bias_of(options.bias->values(), pattern.groups().has_value());
  }
  if (call.pattern) check_covers(*call.pattern, call);
  if (options.bias && !options.pattern) check_no_block_is_missed(options.bias->pattern(), call);
  return call;
}

// The buffers of one call, of which those that are written may overlap no other.
class Buffers {
 public:
  Buffers(const AttentionInputs& inputs, const AttentionOptions& options)
      : all_{{inputs.q, "q"}, {inputs.k, "k"}, {inputs.v, "v"}} {
    if (options.bias) all_.emplace_back(options.bias->values(), "bias");
  }

  // All inputs come first.
  void add_input(const std::optional<ConstView>& view, const Dims& shape, std::string_view name) {
    if (!view) return;
    check_shaped(*view, shape, name);
    all_.emplace_back(*view, name);
  }

  void add_output(const std::optional<View>& view, const Dims& shape, std::string_view name) {
    if (!view) return;
    check_writable(*view, shape, name);
    for (const auto& [other, other_name] : all_) check_apart(*view, name, other, other_name);
    all_.emplace_back(*view, name);
  }

 private:
  std::vector<std::pair<ConstView, std::string_view>> all_;
};

}  // namespace

Causal parse_causal(std::string_view text) {
  return parse_name<Causal>(text, kCausalNames, "causal");
}

Dims attention_shape(const Dims& q, const Dims& k, const Dims& v) {
  for (const auto& [shape, name] : {std::pair(q, "q"), std::pair(k, "k"), std::pair(v, "v")}) {
    if (shape.size() != 4) {
      fail<ShapeError>(name, " has shape ", shape, "; expected [batch, heads, tokens, depth]");
    }
    if (std::max(shape[2], shape[3]) > kMaxSide)
      fail<ShapeError>(name, " has a side beyond ", kMaxSide);
  }
  if (k[0] != q[0] || k[3] != q[3]) {
    fail<ShapeError>("k has shape ", k, "; it needs the batch and the depth of q, ", q);
  }
  if (v.without_last(1) != k.without_last(1)) {
    fail<ShapeError>("v has shape ", v, "; it needs the batch, heads and tokens of k, ", k);
  }
  if (k[1] == 0 ? q[1] != 0 : q[1] % k[1] != 0) {
    fail<ShapeError>("q has ", q[1], " heads, which is no multiple of the ", k[1], " of k");
  }
  return {q[0], q[1], q[2], v[3]};
}

void attention(const AttentionInputs& inputs, const AttentionResults<View>& results,
               const AttentionOptions& options, const Target& target, const Context& context) {
  const AttentionCall call = attention_call(inputs, options);
  const Dims shape = attention_shape(inputs.q.shape, inputs.k.shape, inputs.v.shape);
  Buffers buffers(inputs, options);
  buffers.add_output(results.out, shape, "out");
  buffers.add_output(results.lse, shape.without_last(1), "lse");
  backend_for(target, call.device)
      .attention(call, results_of(results), cpu::host_of(target), context);
}

void attention_grad(const AttentionInputs& inputs, const AttentionResults<ConstView>& results,
                    const AttentionResults<ConstView>& incoming,
                    const AttentionGradients& gradients, const AttentionOptions& options,
                    const Target& target, const Context& context) {
  const AttentionCall call = attention_call(inputs, options);
  if (!results.lse) fail<ArgumentError>("the gradient of attention needs its lse");
  const Dims shape = attention_shape(inputs.q.shape, inputs.k.shape, inputs.v.shape);
  Buffers buffers(inputs, options);
  buffers.add_input(results.out, shape, "out");
  buffers.add_input(results.lse, shape.without_last(1), "lse");
  buffers.add_input(incoming.out, shape, "the gradient of out");
  buffers.add_input(incoming.lse, shape.without_last(1), "the gradient of lse");
  buffers.add_output(gradients.q, inputs.q.shape, "the gradient of q");
  buffers.add_output(gradients.k, inputs.k.shape, "the gradient of k");
  buffers.add_output(gradients.v, inputs.v.shape, "the gradient of v");
  const BackwardCall backward{heads_of(results.out), heads_of(*results.lse), results_of(incoming),
                              heads_of(gradients.q), heads_of(gradients.k),  heads_of(gradients.v),
                              gradients.bias};
  if (gradients.bias) {
    if (!options.bias) fail<ArgumentError>("there is no bias to take the gradient of");
    buffers.add_output(gradients.bias, options.bias->values().shape, "the gradient of bias");
  }
  backend_for(target, call.device)
      .attention_backward(call, backward, cpu::host_of(target), context);
}

}  // namespace tilemul
