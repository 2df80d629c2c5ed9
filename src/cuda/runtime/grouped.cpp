// Launches a grouped product, or the gradient of its experts. The host need not know the groups.

#include "backend/grouped.hpp"

#include "cuda/kernels/entry_points.hpp"
#include "cuda/runtime/operations.hpp"
#include "cuda/runtime/resident_pattern.hpp"

namespace tilemul::cuda {
namespace {

// The kernels' arguments for one grouped product, and the scratch memory for its segments.
class Launch {
 public:
  // `form` describes one expert.
  Launch(const GroupedOperands& call, const CanonicalProblem& form, const GpuTiling& tiling,
         bool sampled, Index spare_bytes, const Stream& stream, const Context& context)
      : stream_(stream),
        dtype_(form.dtype),
        plan_{.starts = nullptr,
              .experts = call.experts(),
              .slots = call.experts() + (sampled ? 0 : call.rows / tiling.cols + 1),
              .panel = sampled ? 0 : tiling.cols,
              .block_rows = call.pattern
                                ? ResidentPattern::of(*call.pattern, form.by_columns).on(stream)
                                : BlockRowList{.per_group = 1},
              .has_groups = call.pattern && call.pattern->groups(),
              .segments = nullptr,
              .entry = nullptr},
        count_(plan_.slots * plan_.block_rows.per_group),
        // Scratch holds the uploaded ends, starts, a dense expert's entry, segments and spare.
        offsets_(offsets_of({call.experts() * Index{sizeof(Index)},
                             (call.experts() + 2) * Index{sizeof(std::int32_t)}, sizeof(Entry),
                             Dims{count_, sizeof(Segment)}.product(), spare_bytes})),
        scratch_(stream, offsets_.back(),
                 {.stream = context.stream, .allocator = context.allocator}) {
    narrow(call.experts() * plan_.block_rows.per_group);
    GroupEnds ends = call.ends;
    if (ends.device == kHost) {
      if (stream.is_capturing())
        fail<ArgumentError>("ends is on the host; a CUDA graph needs it on the device");
      transfer(call.device, part<void>(0), call.starts.data() + 1, call.experts() * sizeof(Index),
               context);
      ends = std::span<const Index>(part<Index>(0), call.experts());
    }
    plan_.starts = part<std::int32_t>(1);
    plan_.entry = part<Entry>(2);
    plan_.segments = part<Segment>(3);
    stream.launch(group_starts_kernel(), {}, {ends, call.rows, part<std::int32_t>(1)});
    stream.launch(group_segments_kernel(), {ceil_div(count_, kProductThreads)}, plan_);

    args.segments = plan_.segments;
    args.entries = call.pattern ? plan_.block_rows.entries : plan_.entry;
    args.count = count_;
    args.sampled = sampled;
    args.shape = form.shape;
    args.block = form.block;
    args.block_rows_per_group = plan_.block_rows.per_group;
    // With these sizes no boundary is scaled, so a segment's boundaries are row numbers.
    args.size = args.planned_size = call.rows;
    args.summed = args.grain = 1;
    args.tiling = tiling;
    args.strips = static_cast<int>(ceil_div(form.block.rows, tiling.rows));
    args.abreast = 1;
    args.groups.is_grouped = true;
  }

  [[nodiscard]] std::byte* spare() const { return part<std::byte>(4); }

  void multiply(Index panels) const {
    const GpuTiling& tiling = args.tiling;
    if (tiling.kernel == GpuKernel::thin) {
      return stream_.launch(thin_kernel(dtype_, tiling),
                            {ceil_div(count_ * args.strips, tiling.teams())}, args);
    }
    stream_.launch(tiled_kernel(dtype_, args), {count_ * args.strips, panels}, args);
  }

  void repair() const {
    GroupRepairArgs all{args, plan_.starts, plan_.experts, plan_.has_groups};
    all.product.block_rows = plan_.block_rows;
    all.product.batch = batch_of({plan_.experts});
    all.product.lhs.matrices.batch_strides[0] = args.groups.block_stride;
    stream_.launch(group_repair_kernel(sum_type(dtype_)),
                   {ceil_div(args.size * args.shape.rows, kProductThreads)}, all);
  }

  ProductArgs args{};

 private:
  static constexpr int kParts = 5;

  static std::array<Index, kParts + 1> offsets_of(const std::array<Index, kParts>& sizes) {
    std::array<Index, kParts + 1> offsets{};
    for (int at = 0; at < kParts; ++at)
      offsets[at + 1] = offsets[at] + round_up(sizes[at], Scratch::kAlignment);
    return offsets;
  }
  template <class T>
  [[nodiscard]] T* part(int number) const {
    return reinterpret_cast<T*>(scratch_.data() + offsets_[number]);
  }

  const Stream& stream_;
  DType dtype_;
  GroupSegmentsArgs plan_;
  Index count_;
  std::array<Index, kParts + 1> offsets_;
  Scratch scratch_;
};

// A dense expert is a single block, whose sides are rounded up to suit the tensor cores.
CanonicalProblem dense_form(Shape shape, DType dtype) {
  const auto whole = [](Index side) { return round_up(std::max<Index>(side, 1), kTensorSide); };
  return {.shape = shape,
          .block = {whole(shape.rows), whole(shape.cols)},
          .grid = {1, 1},
          .num_blocks = 1,
          .dtype = dtype};
}

// A group may start at any token, which misaligns 16-byte copies if tokens are contiguous.
Factor tokens_factor(const ConstMatrixRef& matrix, Index outer, bool sampled) {
  Factor factor = factor_of({matrix}, outer);
  factor.is_aligned = factor.is_aligned && factor.along_depth != sampled;
  return factor;
}

// The experts' values as a batch, oriented as the product reads them.
template <class Byte>
Matrices<Byte> matrices_of(const ExpertValues<Byte>& values, bool transposed) {
  return {transposed ? values.first.transposed() : values.first,
          values.block_stride,
          {values.expert_stride}};
}

Dims batch_of_values(const Pattern& pattern, Index experts) {
  return pattern.groups() ? Dims{} : Dims{experts};
}

}  // namespace

void run_grouped(const GroupedCall& call, const Target& /*target*/, const Context& context) {
  const Stream stream(call.device, context);
  const DType dtype = call.x.dtype;
  CanonicalProblem form = dense_form(call.sides.transposed(), dtype);
  form.by_columns = call.weights.first.row_stride != 1;
  if (call.pattern) {
    form = canonical_form({.op = Op::dense_sparse,
                           .pattern = *call.pattern,
                           .dtype = dtype,
                           .transpose = call.transposed});
  }
  // The tiling is chosen for groups of the average size, which all share the GPU.
  const Index busy = std::clamp<Index>(call.experts(), 1, call.rows);
  CanonicalProblem all = form;
  all.num_blocks = form.num_blocks / form.groups * busy;
  all.groups = busy;
  const GpuTiling tiling =
      choose_gpu_tiling(all, ceil_div(call.rows, busy), stream.gpu().multiprocessors);
  // Thin kernels read the padding of a block's rows, which a dense expert does not have.
  if (!call.pattern) form.block.rows = form.shape.rows;

  const bool has_masks = call.pattern && !call.pattern->masks().empty() && call.experts() > 0;
  const Dims batch = has_masks ? batch_of_values(*call.pattern, call.experts()) : Dims{};
  const Index each = has_masks && !call.zero_fill ? form.num_blocks * form.block.area() : 0;
  Launch launch(call, form, tiling, false, Dims{batch.product(), each, size_of(dtype)}.product(),
                stream, context);

  Matrices<const std::byte> values = matrices_of(call.weights, !call.pattern || form.by_columns);
  if (call.pattern && each > 0) {
    const Matrices<std::byte> cleared{{launch.spare(), dtype, form.by_columns ? 1 : form.block.cols,
                                       form.by_columns ? form.block.rows : 1},
                                      form.block.area(),
                                      {batch.size() == 0 ? 0 : each}};
    queue_rows(
        *call.pattern, form.by_columns,
        {.operation = RowsArgs::copy, .batch = batch_of(batch), .input = values, .out = cleared},
        batch.product(), stream);
    values = {cleared.first.as_const(), cleared.stride, cleared.batch_strides};
  }
  ProductArgs& args = launch.args;
  args.lhs = factor_of(values, form.block.rows);
  args.rhs = tokens_factor(call.x, call.rows, false);
  args.groups.block_stride = values.batch_strides[0];
  args.groups.bias_stride = call.bias.row_stride;
  const Matrices<std::byte> out{call.out.transposed()};
  args.destinations = {
      Destination{.matrices = out,
                  .bias = {call.bias.data, call.bias.dtype, call.bias.col_stride, 0}},
      Destination{out}};
  launch.multiply(1);
  if (has_masks) launch.repair();
}

void run_grouped_grad(const GroupedGradCall& call, const Target& /*target*/,
                      const Context& context) {
  const Stream stream(call.device, context);
  CanonicalProblem form =
      call.pattern
          ? canonical_form({.op = Op::sampled, .pattern = *call.pattern, .dtype = call.x.dtype})
          : dense_form(call.sides, call.x.dtype);
  // Only the tiled kernels can start a sum at any token, so ask for a block tall enough to get one.
  CanonicalProblem taller = form;
  taller.block.rows = std::max<Index>(form.block.rows, kThinSide);
  const GpuTiling tiling = choose_sampled_gpu_tiling(taller);
  // The kernel also writes a block's padding, which a dense expert does not have.
  if (!call.pattern) form.block = form.shape;

  Launch launch(call, form, tiling, true, 0, stream, context);
  ProductArgs& args = launch.args;
  args.lhs = tokens_factor(call.x.transposed(), form.block.rows, true);
  args.rhs = tokens_factor(call.dy.transposed(), form.shape.cols, true);
  args.groups.block_stride = call.out.expert_stride;
  const Matrices<std::byte> out = matrices_of(call.out, false);
  args.destinations[0] = {out};
  const Index longest = call.pattern ? ResidentPattern::of(*call.pattern, false).longest() : 1;
  launch.multiply(ceil_div(longest * form.block.cols, tiling.cols));

  if (!call.pattern || call.pattern->masks().empty()) return;
  const Dims batch = batch_of_values(*call.pattern, call.experts());
  queue_rows(*call.pattern, false,
             {.operation = RowsArgs::copy,
              .batch = batch_of(batch),
              .input = {out.first.as_const(), out.stride, out.batch_strides},
              .out = out},
             batch.product(), stream);
}

}  // namespace tilemul::cuda
