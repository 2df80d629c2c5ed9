#include "api/attention_call.hpp"

#include <bit>
#include <cmath>

#include "backend/buffers.hpp"
#include "matrix/pattern_builder.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

constexpr std::array<std::string_view, 4> kCausalNames{"none", "start", "end", "at_offset"};

// Checks an option that has no entry, one, or one for each sequence, and expands it to the last
// form.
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

Grouping grouping_of(const Pattern& pattern, const AttentionCall& call, bool by_sequence) {
  const Index groups = pattern.num_masks();
  const Index batch = std::ssize(call.sequences);
  if (by_sequence && groups == batch) return {1, false};
  if (by_sequence && groups == batch * call.heads) return {call.heads, true};
  if (by_sequence) {
    fail<ShapeError>("the pattern has ", groups, " groups; expected one for each of ", batch,
                     " sequences, or for each of their ", batch * call.heads, " heads");
  }
  if (pattern.groups().value_or(call.heads) != call.heads) {
    fail<ShapeError>("the pattern has ", groups, " groups, but q has ", call.heads,
                     " heads; it needs a group for each, or no groups");
  }
  return {0, pattern.groups().has_value()};
}

void check_covers(const Pattern& pattern, const AttentionCall& call) {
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
  if (!broadcasts_to(leading, full)) {
    fail<ShapeError>("bias has the leading axes ", leading, ", which do not broadcast to ", full);
  }
}

// The first key that a query at one of `positions` sees, but that `stored` has no element for.
std::optional<Index> first_missed_key(const Pattern& stored, Index block_row, Range positions,
                                      const Sequence& sequence, Window window) {
  const auto seen_by = [&](Range some) {
    return Range{std::max(sequence.keys.begin, some.begin - window.before),
                 std::min(sequence.keys.end, some.end + window.after)};
  };
  const auto [height, width] = stored.block();
  const Range keys = seen_by(positions);
  const auto own = columns_of(stored, block_row);
  const Masks masks = Masks::of(stored);
  auto at = std::ranges::lower_bound(own, keys.begin / width);
  for (Index left = keys.begin / width * width; keys.size() > 0 && left < keys.end;
       left += width, ++at) {
    if (at == own.end() || *at * width != left) return std::max(left, keys.begin);
    const BlockMask mask = masks[stored.indptr()[block_row] + (at - own.begin())];
    for (Index position = positions.begin; !mask.is_whole() && position < positions.end;
         ++position) {
      for (Index col = 0; col < width; col += kWordBits) {
        const Index count = std::min(kWordBits, width - col);
        const Word missed = bits_in(seen_by({position, position + 1}), left + col, count) &
                            ~mask.run(position % height * width + col, count);
        if (missed != 0) return left + col + std::countr_zero(missed);
      }
    }
  }
  return std::nullopt;
}

// Without a pattern, an absent element of the bias is ambiguous: it could add zero, as in any
// matrix, or hide the key, as in a pattern. So this refuses a call in which the difference matters.
void check_nothing_is_missed(const Pattern& stored, const AttentionCall& call) {
  const auto [height, width] = stored.block();
  if (call.queries == 0 || (stored.density() == 1 && stored.masks().empty())) return;
  for (Index number = 0; number < std::ssize(call.sequences); ++number) {
    const Sequence& sequence = call.sequences[number];
    const Index end = sequence.offset + call.queries;
    for (Index first = std::max<Index>(sequence.offset, 0); first < end;) {
      const Index row = first / height;
      const Range positions{first, std::min(end, (row + 1) * height)};
      first = positions.end;
      for (Index head = 0; head < (call.grouping.by_head ? call.heads : 1); ++head) {
        const Index block_row = call.grouping.of(number, head) * stored.grid().rows + row;
        const auto key = first_missed_key(stored, block_row, positions, sequence, call.window);
        if (!key) continue;
        fail<PatternError>(
            "bias lacks elements at block row ", row, ", column ", *key / width,
            ", whose keys nothing else hides. To hide the keys of absent elements, pass the bias's "
            "pattern as attention's too. To add zero there, store them, where from_dense drops "
            "zeros: with_pattern on a full pattern does. A dense array can be the mask instead");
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

void add_lists(const BlockLists& given, AttentionCall& call) {
  const auto& [lists, block] = given;
  check_attention_block(block);
  check_readable(as_words(lists), "blocks");
  const Dims& shape = lists.shape;
  const Index batch = std::ssize(call.sequences);
  const Index rows = ceil_div(call.queries, block.rows);
  if (shape.size() != 4 || (shape[0] != batch && shape[0] != 1) || shape[2] != rows ||
      (shape[1] != call.heads && shape[1] != call.key_heads && shape[1] != 1)) {
    fail<ShapeError>("blocks has shape ", shape, "; expected [", batch, " or 1, ", call.heads,
                     " or ", call.key_heads, " or 1, ", rows, ", n] for ", call.queries,
                     " queries in blocks of ", block.rows);
  }
  if (shape.product() > kMaxSide) fail<ShapeError>("blocks has over ", kMaxSide, " entries");
  Lists& found =
      call.lists.emplace(Lists{lists.data, {}, {}, block, ceil_div(call.keys, block.cols)});
  std::ranges::copy(shape, found.extents.begin());
  std::ranges::copy(lists.strides, found.strides.begin());
  const bool by_head = shape[1] > 1;
  call.grouping = {shape[0] > 1 ? shape[1] : 0, by_head, by_head ? call.heads / shape[1] : 1};
}

void check_boundaries(const Boundaries& boundaries, Index sequence, Index keys) {
  const Index first = boundaries.at(sequence, 0);
  const Index last = boundaries.at(sequence, boundaries.count - 1);
  if (first != 0 || last != keys) {
    fail<ArgumentError>("sequences runs from ", first, " to ", last,
                        "; the boundaries must run from 0 to the number of keys, ", keys);
  }
  for (Index i = 1; i < boundaries.count; ++i) {
    if (boundaries.at(sequence, i) >= boundaries.at(sequence, i - 1)) continue;
    fail<ArgumentError>("sequences falls from ", boundaries.at(sequence, i - 1), " to ",
                        boundaries.at(sequence, i), " at entry ", i);
  }
}

void add_boundaries(const AttentionOptions& options, const Integers& given, AttentionCall& call) {
  check_readable(as_words(given), "sequences");
  const Dims& shape = given.shape;
  const Index batch = std::ssize(call.sequences);
  if (shape.size() == 0 || shape[-1] == 0 || !broadcasts_to(shape.without_last(1), {batch})) {
    fail<ShapeError>("sequences has shape ", shape, "; expected [S + 1] or [", batch, ", S + 1]");
  }
  if (call.queries != call.keys && options.causal == Causal::none && options.q_offset.empty()) {
    fail<ArgumentError>("sequences is ambiguous for ", call.queries, " queries and ", call.keys,
                        " keys; give q_offset");
  }
  call.boundaries = {given.data, shape[-1], broadcast_stride(shape, given.strides, 2),
                     given.strides[-1]};
  for (Index row = 0; given.device == kHost && row < shape.without_last(1).product(); ++row)
    check_boundaries(call.boundaries, row, call.keys);
}

Dropout dropout_of(const AttentionOptions& options) {
  const double chance = options.dropout;
  if (std::isnan(chance) || chance < 0 || chance > 1)
    fail<ArgumentError>("dropout is ", chance, "; it must be from 0 to 1");
  if (chance == 1) return {0, 0, options.seed};
  return {static_cast<std::uint32_t>(std::ldexp(chance, 32)), 1 / (1 - chance), options.seed};
}

double softcap_of(const AttentionOptions& options) {
  if (!options.softcap) return 0;
  // The kernels hold both the cap and its inverse as float32.
  const double cap = *options.softcap;
  if (std::isnan(cap) || cap < 1e-30 || cap > 1e30)
    fail<ArgumentError>("softcap is ", cap, "; it must be from 1e-30 to 1e30");
  return cap;
}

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

void check_attention_block(Shape block) {
  check_between("the block's rows", block.rows, 1, kMaxSide);
  check_between("the block's columns", block.cols, 1, kMaxSide);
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
                     .bias = std::nullopt,
                     .softcap = softcap_of(options),
                     .dropout = dropout_of(options)};
  if (options.blocks && (options.pattern || options.bias || options.mask)) {
    fail<ArgumentError>("blocks takes the place of a pattern, a mask and a bias; give it alone");
  }
  if (options.blocks) add_lists(*options.blocks, call);
  if (options.sequences) add_boundaries(options, *options.sequences, call);
  if (options.bias && options.mask) {
    fail<ArgumentError>(
        "attention takes a mask or a bias, not both; add the bias to an additive mask");
  }
  if (options.bias) {
    const Pattern pattern = options.pattern.value_or(options.bias->pattern());
    check_bias(*options.bias, pattern, call);
    call.pattern = pattern;
    call.bias = bias_of(options.bias->values(), pattern.groups().has_value());
  }
  if (call.pattern) {
    call.grouping = grouping_of(*call.pattern, call, options.pattern_by_sequence);
    check_covers(*call.pattern, call);
  }
  if (options.bias && !options.pattern) check_nothing_is_missed(options.bias->pattern(), call);
  return call;
}

}  // namespace tilemul
