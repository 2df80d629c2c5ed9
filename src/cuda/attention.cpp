// Cuts attention into tiles, and launches its kernels.

#include "cuda/kernels.hpp"
#include "cuda/operands.hpp"
#include "cuda/pattern_lines.hpp"

namespace tilemul::cuda {
namespace {

constexpr Index kMostTileRows = kMostAttentionWarps * kTensorSide;
// Fewer keys than this do not pay for a part's results and their merging.
constexpr Index kLeastKeysOfAPart = 256;
// The side of the one block that stands for no pattern: beyond any position.
constexpr Index kEverything = Index{1} << 33;

template <class Byte>
Heads<const std::byte> read_only(const Heads<Byte>& heads) {
  return {heads.first.as_const(), heads.sequence_stride, heads.head_stride};
}

// One pass of one call.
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
    Tokens& keys = by_keys ? job.own : job.others;
    keys = {call.keys, rows_of(call.k, call.depth), rows_of(call.v, call.value_depth)};
    job.sharing = narrow(call.heads / call.key_heads);
    job.lines.block = {kEverything, kEverything};
    if (call.pattern) {
      lines_ = &PatternLines::of(*call.pattern, by_keys);
      job.lines = lines_->on(stream);
      job.has_groups = call.pattern->groups().has_value();
    }
    job.window = by_keys ? Window{call.window.after, call.window.before} : call.window;
    job.scale = call.scale;
    if (call.bias) job.bias = *call.bias;
    if (by_keys) job.bias.blocks.first = job.bias.blocks.first.transposed();
    const Index width = std::max(pass == Pass::forward ? 0 : call.depth,
                                 pass == Pass::by_queries ? 0 : call.value_depth);
    job.slabs = pass == Pass::refine ? 1 : narrow(std::max<Index>(ceil_div(width, slab_), 1));
    job.parts = 1;
    cut_lines();
  }

  Tokens& queries() { return pass_ == Pass::by_keys ? job.others : job.own; }

  [[nodiscard]] TokenRows rows_of(const Heads<const std::byte>& heads, Index width) const {
    const bool is_near = std::abs(heads.first.row_stride) < kMaxSide / size_of(staged_);
    return {heads, width,
            heads.first.dtype == staged_ && is_near &&
                has_aligned_rows(heads.first,
                                 std::array{heads.sequence_stride, heads.head_stride, width})};
  }

  // Heads that share their keys and their pattern fill a tile together, as in decoding.
  void join_heads() {
    if (job.has_groups) return;
    job.tile_heads = std::clamp<int>(kMostTileRows / job.tile_tokens, 1, job.sharing);
    while (job.sharing % job.tile_heads != 0) --job.tile_heads;
  }

  // Into how many parts to cut the keys, so that each multiprocessor has eight warps.
  [[nodiscard]] int parts_to_fill_gpu() const {
    const double warps = real(std::ssize(call_.sequences) * (call_.heads / job.tile_heads)) *
                         real(job.num_lines * job.strips) * job.slabs * this->warps();
    Index longest = 0;
    for (const Sequence& sequence : call_.sequences)
      longest = std::max(longest, sequence.keys.size());
    longest = std::min(longest, call_.window.before + call_.window.after + job.tile_tokens);
    if (lines_) longest = std::min(longest, lines_->longest() * job.lines.block.cols);
    return std::max(1, static_cast<int>(std::min(8 * stream_.gpu().multiprocessors / warps,
                                                 real(longest / kLeastKeysOfAPart))));
  }

  // Launches that follow each other may add to the same memory.
  void launch(bool by_sequence = false, bool by_head = false) {
    if (job.own.count == 0) return;
    Kernel<AttentionJob> kernel = choose_kernel();
    kernel.threads = warps() * kWarp;
    const std::vector<Sequence>& all = call_.sequences;
    job.are_alike = std::all_of(all.begin(), all.end(), [&](const Sequence& each) {
      return each.offset == all[0].offset && each.keys == all[0].keys;
    });
    const Index heads = (pass_ == Pass::by_keys ? call_.key_heads : call_.heads);
    const Index heads_at_once = by_head ? 1 : heads;
    const Index sequences_at_once = by_sequence     ? 1
                                    : job.are_alike ? std::ssize(all)
                                                    : kSequencesPerLaunch;
    for (job.first_sequence = 0; job.first_sequence < std::ssize(all);
         job.first_sequence += sequences_at_once) {
      const Index count = std::min(sequences_at_once, std::ssize(all) - job.first_sequence);
      std::copy_n(all.begin() + job.first_sequence, job.are_alike ? 1 : count,
                  job.sequences.begin());
      for (job.first_head = 0; job.first_head < heads; job.first_head += heads_at_once) {
        stream_.launch(kernel,
                       {job.num_lines * job.strips * job.parts * job.slabs,
                        heads_at_once / job.tile_heads, count},
                       job);
      }
    }
  }

  AttentionJob job{};

 private:
  void cut_lines() {
    const Index height = job.lines.block.rows;
    const Index tokens = std::clamp<Index>(job.own.count, 1, height);
    job.strips = ceil_div(tokens, kMostTileRows);
    job.tile_tokens = narrow(std::min(tokens, round_up(ceil_div(tokens, job.strips), kTensorSide)));
    job.tile_heads = 1;
    bool is_within_pattern = lines_ != nullptr;
    for (const Sequence& sequence : call_.sequences) {
      const Index offset = pass_ == Pass::by_keys ? 0 : sequence.offset;
      const Range lines{floor_div(offset, height),
                        floor_div(offset + job.own.count - 1, height) + 1};
      job.num_lines = std::max(job.num_lines, lines.size());
      is_within_pattern = is_within_pattern && lines.begin >= 0 && lines.end <= job.lines.per_group;
    }
    // The pattern's own order is worth a few empty thread blocks.
    job.has_all_lines = is_within_pattern && 2 * job.num_lines > job.lines.per_group;
    if (job.has_all_lines) job.num_lines = job.lines.per_group;
  }

  [[nodiscard]] int warps() const {
    return static_cast<int>(ceil_div(Index{job.tile_heads} * job.tile_tokens, kTensorSide));
  }

  [[nodiscard]] Kernel<AttentionJob> choose_kernel() const {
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
  const PatternLines* lines_ = nullptr;
};

// [B, H, Lq, width] in scratch memory.
Heads<std::byte> query_rows_at(std::byte* memory, const AttentionCall& call, Index width) {
  return {{memory, sum_type(call.q.first.dtype), width, 1},
          call.heads * call.queries * width,
          call.queries * width};
}

Index count_queries(const AttentionCall& call) {
  return Dims{std::ssize(call.sequences), call.heads, call.queries}.product();
}

void launch_query_rows(const AttentionCall& call, const QueryRowsJob& job, const Stream& stream) {
  stream.launch(
      query_rows_kernel(sum_type(call.q.first.dtype)),
      {ceil_div(call.queries, kMostAttentionWarps), call.heads, std::ssize(call.sequences)}, job);
}

}  // namespace

void attend(const AttentionCall& call, const Results<std::byte>& results, int device,
            const Context& context) {
  const Stream stream(device, context);
  if (count_queries(call) == 0) return;
  const DType dtype = call.q.first.dtype;
  Launcher forward(call, Pass::forward, results.out.first.dtype == dtype, stream);
  AttentionJob& job = forward.job;
  forward.join_heads();
  job.parts = forward.parts_to_fill_gpu();
  job.results = {results.out, results.lse.value_or(Heads<std::byte>{})};
  if (job.parts == 1) return forward.launch();

  // Each part has its results, and then their maxima and totals.
  const std::array<Heads<std::byte>, 2> merged = job.results;
  const Index size = size_of(sum_type(dtype));
  job.part_stride = count_queries(call) * (call.value_depth + 2);
  const Scratch scratch(stream, job.parts * job.part_stride * size, context.workspace);
  job.results = {
      query_rows_at(scratch.data(), call, call.value_depth),
      query_rows_at(scratch.data() + count_queries(call) * call.value_depth * size, call, 2)};
  forward.launch();
  launch_query_rows(call,
                    {.operation = QueryRowsJob::merge,
                     .queries = call.queries,
                     .width = call.value_depth,
                     .parts = job.parts,
                     .part_stride = job.part_stride,
                     .out = read_only(job.results[0]),
                     .lse = read_only(job.results[1]),
                     .results = merged},
                    stream);
}

void attend_backward(const AttentionCall& call, const BackwardCall& backward,
                     const std::optional<View>& dbias, int device, const Context& context) {
  const Stream stream(device, context);
  const DType dtype = call.q.first.dtype;
  const DType sum = sum_type(dtype);
  const Index statistics_bytes = count_queries(call) * kStatistics * size_of(sum);
  const Index dbias_bytes = dbias ? dbias->shape.product() * size_of(sum) : 0;
  const Scratch scratch(stream, statistics_bytes + dbias_bytes, context.workspace);
  const Heads<std::byte> statistics = query_rows_at(scratch.data(), call, kStatistics);
  const Heads<const std::byte> dlse = backward.incoming.lse.value_or(Heads<const std::byte>{});
  const View sums =
      View(scratch.data() + statistics_bytes, sum, dbias ? dbias->shape : Dims{}).on_cuda(device);
  stream.fill_zeros(sums.data, dbias_bytes);
  launch_query_rows(call,
                    {.operation = QueryRowsJob::prepare,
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
    AttentionJob& job = launcher.job;
    launcher.queries().second = launcher.rows_of(backward.incoming.out, call.value_depth);
    job.statistics = statistics;
    job.dlse = dlse;
    job.results = {pass == Pass::by_keys ? backward.dk : backward.dq, backward.dv};
    if (pass == Pass::by_queries && dbias_bytes > 0) {
      // Sequences and heads that share a bias add to its gradient in turn.
      job.dbias = bias_of(sums, job.has_groups);
      launcher.launch(job.dbias.blocks.sequence_stride == 0,
                      job.dbias.blocks.head_stride == 0 && !job.has_groups);
      continue;
    }
    if (pass != Pass::by_keys) launcher.join_heads();
    launcher.launch();
  }
  if (dbias) copy_values(*call.pattern, sums, *dbias, context);
}

}  // namespace tilemul::cuda
