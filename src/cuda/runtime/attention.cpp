// Cuts attention into tiles, and launches its kernels.

#include "cuda/kernels/entry_points.hpp"
#include "cuda/runtime/operations.hpp"
#include "cuda/runtime/resident_pattern.hpp"
#include "cuda/runtime/tidy_lists.hpp"

namespace tilemul::cuda {
namespace {

constexpr Index kMostTileRows = kMostAttentionWarps * kTensorSide;
// With fewer keys, a part costs more to store and merge than it saves.
constexpr Index kLeastKeysOfAPart = 256;
// Without a pattern, one block of this side covers every position.
constexpr Index kEverything = Index{1} << 33;

template <class Byte>
Heads<const std::byte> read_only(const Heads<Byte>& heads) {
  return {heads.first.as_const(), heads.sequence_stride, heads.head_stride};
}

// Sets up and launches one pass of an attention call.
class Launcher {
 public:
  // Weights are rounded to halves, for the tensor cores, only if the results are too.
  Launcher(const AttentionCall& call, Pass pass, bool has_half_results, const Stream& stream)
      : call_(call),
        pass_(pass),
        stream_(stream),
        dtype_(call.q.first.dtype),
        staged_(has_half_results ? dtype_ : sum_type(dtype_)),
        slab_(slab_width(staged_, std::max(call.depth, call.value_depth))) {
    const bool by_keys = pass == Pass::by_keys;
    queries() = {call.queries, rows_of(call.q, call.depth), {.width = call.value_depth}};
    Tokens& keys = by_keys ? args.own : args.others;
    keys = {call.keys, rows_of(call.k, call.depth), rows_of(call.v, call.value_depth)};
    args.sharing = narrow(call.heads / call.key_heads);
    args.block_rows.block = {kEverything, kEverything};
    if (call.pattern) {
      pattern_ = &ResidentPattern::of(*call.pattern, by_keys);
      args.block_rows = pattern_->on(stream);
    }
    if (call.lists)
      args.block_rows.block = by_keys ? call.lists->block.transposed() : call.lists->block;
    args.counts_queries = call.lists.has_value();
    args.grouping = call.grouping;
    args.boundaries = call.boundaries;
    args.window = by_keys ? Window{call.window.after, call.window.before} : call.window;
    args.scale = call.scale;
    args.softcap = call.softcap;
    args.dropout = call.dropout;
    if (call.bias) args.bias = *call.bias;
    if (by_keys) args.bias.blocks.first = args.bias.blocks.first.transposed();
    const Index width = std::max(pass == Pass::forward ? 0 : call.depth,
                                 pass == Pass::by_queries ? 0 : call.value_depth);
    args.slabs = pass == Pass::refine ? 1 : narrow(std::max<Index>(ceil_div(width, slab_), 1));
    args.parts = 1;
    cut_block_rows();
  }

  void follow(const TidyLists& lists) {
    if (call_.lists) args.block_rows = lists.block_rows(pass_ == Pass::by_keys);
  }

  Tokens& queries() { return pass_ == Pass::by_keys ? args.others : args.own; }

  [[nodiscard]] TokenRows rows_of(const Heads<const std::byte>& heads, Index width) const {
    const bool is_near = std::abs(heads.first.row_stride) < kMaxSide / size_of(staged_);
    return {heads, width,
            heads.first.dtype == staged_ && is_near &&
                has_aligned_rows(heads.first,
                                 std::array{heads.sequence_stride, heads.head_stride, width})};
  }

  // Heads that share their keys and their pattern fill a tile together, as in decoding.
  void join_heads() {
    if (!args.grouping.follows_keys()) return;
    args.tile_heads = std::clamp<int>(kMostTileRows / args.tile_tokens, 1, args.sharing);
    while (args.sharing % args.tile_heads != 0) --args.tile_heads;
  }

  // The number of parts to cut the keys into, so that each multiprocessor gets eight warps.
  [[nodiscard]] int parts_to_fill_gpu() const {
    const double warps = real(std::ssize(call_.sequences) * (call_.heads / args.tile_heads)) *
                         real(args.num_block_rows * args.strips) * args.slabs * this->warps();
    Index longest = 0;
    for (const Sequence& sequence : call_.sequences)
      longest = std::max(longest, sequence.keys.size());
    longest = std::min(longest, call_.window.before + call_.window.after + args.tile_tokens);
    if (pattern_) longest = std::min(longest, pattern_->longest() * args.block_rows.block.cols);
    if (call_.lists)
      longest = std::min(longest, call_.lists->length() * args.block_rows.block.cols);
    return std::max(1, static_cast<int>(std::min(8 * stream_.gpu().multiprocessors / warps,
                                                 real(longest / kLeastKeysOfAPart))));
  }

  // `by_sequence` and `by_head` give each its own launch, so that they can add to the same memory.
  void launch(bool by_sequence = false, bool by_head = false) {
    if (args.own.count == 0) return;
    Kernel<AttentionArgs> kernel = choose_kernel();
    kernel.threads = warps() * kWarp;
    const std::vector<Sequence>& all = call_.sequences;
    args.are_alike = std::ranges::all_of(all, [&](const Sequence& each) {
      return each.offset == all[0].offset && each.keys == all[0].keys;
    });
    const Index heads = (pass_ == Pass::by_keys ? call_.key_heads : call_.heads);
    const Index heads_at_once = by_head ? 1 : heads;
    const Index sequences_at_once = by_sequence      ? 1
                                    : args.are_alike ? std::ssize(all)
                                                     : kSequencesPerLaunch;
    for (args.first_sequence = 0; args.first_sequence < std::ssize(all);
         args.first_sequence += sequences_at_once) {
      const Index count = std::min(sequences_at_once, std::ssize(all) - args.first_sequence);
      std::copy_n(all.begin() + args.first_sequence, args.are_alike ? 1 : count,
                  args.sequences.begin());
      for (args.first_head = 0; args.first_head < heads; args.first_head += heads_at_once) {
        stream_.launch(kernel,
                       {args.num_block_rows * args.strips * args.parts * args.slabs,
                        heads_at_once / args.tile_heads, count},
                       args);
      }
    }
  }

  AttentionArgs args{};

 private:
  void cut_block_rows() {
    const Index height = args.block_rows.block.rows;
    const Index tokens = std::clamp<Index>(args.own.count, 1, height);
    args.strips = ceil_div(tokens, kMostTileRows);
    args.tile_tokens =
        narrow(std::min(tokens, round_up(ceil_div(tokens, args.strips), kTensorSide)));
    args.tile_heads = 1;
    bool is_within_pattern = pattern_ != nullptr;
    for (const Sequence& sequence : call_.sequences) {
      const Index offset = pass_ == Pass::by_keys || args.counts_queries ? 0 : sequence.offset;
      const Range block_rows{floor_div(offset, height),
                             floor_div(offset + args.own.count - 1, height) + 1};
      args.num_block_rows = std::max(args.num_block_rows, block_rows.size());
      is_within_pattern =
          is_within_pattern && block_rows.begin >= 0 && block_rows.end <= args.block_rows.per_group;
    }
    // Starting the heaviest block rows first is worth a few empty thread blocks.
    args.has_all_rows = is_within_pattern && 2 * args.num_block_rows > args.block_rows.per_group;
    if (args.has_all_rows) args.num_block_rows = args.block_rows.per_group;
  }

  [[nodiscard]] int warps() const {
    return static_cast<int>(ceil_div(Index{args.tile_heads} * args.tile_tokens, kTensorSide));
  }

  [[nodiscard]] Kernel<AttentionArgs> choose_kernel() const {
    if (staged_ == DType::float16) return tensor_attention_kernel<Float16>(pass_, slab_);
    if (staged_ == DType::bfloat16) return tensor_attention_kernel<BFloat16>(pass_, slab_);
    return fma_attention_kernel(pass_, staged_);
  }

  const AttentionCall& call_;
  Pass pass_;
  const Stream& stream_;
  DType dtype_;
  DType staged_;
  int slab_;
  const ResidentPattern* pattern_ = nullptr;
};

// An array of shape [batch, heads, queries, width] in scratch memory.
Heads<std::byte> query_rows_at(std::byte* memory, const AttentionCall& call, Index width) {
  return {{memory, sum_type(call.q.first.dtype), width, 1},
          call.heads * call.queries * width,
          call.queries * width};
}

Index count_queries(const AttentionCall& call) {
  return Dims{std::ssize(call.sequences), call.heads, call.queries}.product();
}

void launch_query_rows(const AttentionCall& call, const QueryRowsArgs& args, const Stream& stream) {
  stream.launch(
      query_rows_kernel(sum_type(call.q.first.dtype)),
      {ceil_div(call.queries, kMostAttentionWarps), call.heads, std::ssize(call.sequences)}, args);
}

// Uses copy_values: the last axis becomes one row of 1×1 blocks, and the other axes its batch.
void copy_dense(View from, View to, const Context& context) {
  const Pattern row = Pattern::random({1, from.shape[-1]}, {1, 1}, 1);
  for (View* view : {&from, &to}) {
    for (int axis = 0; axis < 2; ++axis) {
      view->shape.push_back(1);
      view->strides.push_back(1);
    }
  }
  copy_values(row, from, to, context);
}

}  // namespace

void attend(const AttentionCall& call, const Results<std::byte>& results, const Target& /*target*/,
            const Context& context) {
  const Stream stream(call.device, context);
  if (count_queries(call) == 0) return;
  const DType dtype = call.q.first.dtype;
  Launcher forward(call, Pass::forward, results.out.first.dtype == dtype, stream);
  AttentionArgs& args = forward.args;
  forward.join_heads();
  args.parts = forward.parts_to_fill_gpu();
  args.results = {results.out, results.lse.value_or(Heads<std::byte>{})};
  const Index size = size_of(sum_type(dtype));
  args.part_stride = args.parts == 1 ? 0 : count_queries(call) * (call.value_depth + 2);
  const Index parts_bytes = round_up(args.parts * args.part_stride * size, 16);
  const Scratch scratch(stream, parts_bytes + TidyLists::bytes(call, false), context);
  forward.follow({call, false, scratch.data() + parts_bytes, stream});
  if (args.parts == 1) return forward.launch();

  // Each part stores its outputs, followed by their maxima and totals.
  const std::array<Heads<std::byte>, 2> merged = args.results;
  args.results = {
      query_rows_at(scratch.data(), call, call.value_depth),
      query_rows_at(scratch.data() + count_queries(call) * call.value_depth * size, call, 2)};
  forward.launch();
  launch_query_rows(call,
                    {.operation = QueryRowsArgs::merge,
                     .queries = call.queries,
                     .width = call.value_depth,
                     .parts = args.parts,
                     .part_stride = args.part_stride,
                     .out = read_only(args.results[0]),
                     .lse = read_only(args.results[1]),
                     .results = merged},
                    stream);
}

void weigh_key_blocks(const AttentionCall& call, Index width, Index columns,
                      const Heads<std::byte>& parts, Index part_stride, const Stream& stream) {
  Launcher forward(call, Pass::forward, true, stream);
  forward.join_heads();
  forward.args.parts = narrow(columns);
  forward.args.part_keys = width;
  forward.args.part_stride = part_stride;
  forward.args.results[1] = parts;
  forward.launch();
}

void attend_backward(const AttentionCall& call, const BackwardCall& backward,
                     const Target& /*target*/, const Context& context) {
  const std::optional<View>& dbias = backward.dbias;
  const Stream stream(call.device, context);
  const DType dtype = call.q.first.dtype;
  const DType sum = sum_type(dtype);
  const Index statistics_bytes = count_queries(call) * kStatistics * size_of(sum);
  const Index dbias_bytes = dbias ? dbias->shape.product() * size_of(sum) : 0;
  const Index sums_bytes = round_up(statistics_bytes + dbias_bytes, 16);
  const Scratch scratch(stream, sums_bytes + TidyLists::bytes(call, true), context);
  const TidyLists lists(call, true, scratch.data() + sums_bytes, stream);
  const Heads<std::byte> statistics = query_rows_at(scratch.data(), call, kStatistics);
  const Heads<const std::byte> dlse = backward.incoming.lse.value_or(Heads<const std::byte>{});
  const View sums = View(scratch.data() + statistics_bytes, sum, dbias ? dbias->shape : Dims{})
                        .on_cuda(call.device);
  stream.fill_zeros(sums.data, dbias_bytes);
  launch_query_rows(call,
                    {.operation = QueryRowsArgs::prepare,
                     .queries = call.queries,
                     .width = call.value_depth,
                     .out = backward.out,
                     .lse = backward.lse,
                     .dout = backward.incoming.out,
                     .dlse = dlse,
                     .results = {statistics}},
                    stream);

  const bool has_half_results =
      backward.out.first.dtype == dtype && backward.incoming.out.first.dtype == dtype;
  for (const Pass pass : {Pass::refine, Pass::by_queries, Pass::by_keys}) {
    if (call.key_heads == 0 || (pass != Pass::by_keys && call.heads == 0)) continue;
    Launcher launcher(call, pass, has_half_results, stream);
    AttentionArgs& args = launcher.args;
    launcher.follow(lists);
    launcher.queries().second = launcher.rows_of(backward.incoming.out, call.value_depth);
    args.statistics = statistics;
    args.dlse = dlse;
    args.results = {pass == Pass::by_keys ? backward.dk : backward.dq, backward.dv};
    if (pass == Pass::by_queries && dbias_bytes > 0) {
      // Sequences and heads that share a bias add to its gradient in turn.
      args.dbias = call.like_bias(sums);
      args.stops_at_cap = true;
      launcher.launch(
          args.dbias.blocks.sequence_stride == 0,
          args.dbias.blocks.head_stride == 0 && (args.dbias.is_dense || !args.grouping.by_head));
      if (call.softcap == 0) continue;
      // A lane has too few registers for the gradients both before and after the soft cap, so dq
      // takes a second launch.
      args.dbias = {};
      args.stops_at_cap = false;
    }
    if (pass != Pass::by_keys) launcher.join_heads();
    launcher.launch();
  }
  if (dbias_bytes == 0) return;
  if (!call.bias->is_dense) return copy_values(*call.pattern, sums, *dbias, context);
  copy_dense(sums, *dbias, context);
}

}  // namespace tilemul::cuda
