// Launches the kernels of the three products.

#include "cuda/kernels/entry_points.hpp"
#include "cuda/runtime/layout.hpp"
#include "cuda/runtime/operations.hpp"
#include "cuda/runtime/resident_pattern.hpp"
#include "tilemul/block_matrix.hpp"

namespace tilemul::cuda {
namespace {

// Thread blocks that start together share up to this many panels of the dense operand. The panels
// stay in the L2 cache while the sparse operand streams past them.
constexpr Index kPanelsAbreast = 4;

// The band kernels copy 16 bytes at a time, and keep their strides in 32 bits.
bool fits_bands(const ProductArgs& args) {
  const Matrices<const std::byte>& values = args.lhs.matrices;
  const auto widest = [](const ConstMatrixRef& matrix) {
    return std::max(std::abs(matrix.row_stride), std::abs(matrix.col_stride));
  };
  return args.lhs.is_aligned && args.rhs.is_aligned && std::abs(values.stride) <= kMaxSide &&
         widest(values.first) <= kMaxSide / (args.block.rows + args.block.cols) &&
         widest(args.rhs.matrices.first) <= kMaxSide;
}

// Also sets `args.abreast`.
Place grid_of(ProductArgs& args, Index tiles, Index panels, Index matrices) {
  const Index groups = ceil_div(panels, kPanelsAbreast);
  args.abreast = static_cast<int>(ceil_div(panels, std::max<Index>(groups, 1)));
  return {tiles * args.abreast, groups, matrices};
}

// The maximum of measure(columns) over the spans.
template <class Measure>
Index most_over(const Layout::Spans& spans, const ProductArgs& args, const Measure& measure) {
  Index most = 0;
  for (const auto& [from, to] : spans) most = std::max(most, measure(args.columns(from, to)));
  return most;
}

Index widest_of(const Layout::Spans& spans, const ProductArgs& args) {
  return args.sampled ? args.block.cols
                      : most_over(spans, args, [](Range columns) { return columns.size(); });
}

Matrices<const std::byte> read_only(const Matrices<std::byte>& matrices) {
  return {matrices.first.as_const(), matrices.stride, matrices.batch_strides,
          matrices.launch_stride};
}

// A list of matrices in scratch memory, for each matrix of a launch.
struct Room {
  Index count = 0;
  Shape shape{};
  DType dtype = DType::float32;

  [[nodiscard]] Index bytes() const {
    return round_up(Dims{count, shape.rows, shape.cols}.product() * size_of(dtype),
                    Scratch::kAlignment);
  }
  [[nodiscard]] Matrices<std::byte> at(std::byte* memory, Index matrix_bytes,
                                       bool column_major) const {
    return {.first = {memory, dtype, column_major ? 1 : shape.cols, column_major ? shape.rows : 1},
            .stride = shape.area(),
            .launch_stride = matrix_bytes / size_of(dtype)};
  }
};

struct Rooms {
  Room partials;
  Room carry{};
  /// A copy of the values, with zeros in their absent elements.
  Room values{};
  Room staged{};

  [[nodiscard]] Index bytes() const {
    return partials.bytes() + carry.bytes() + values.bytes() + staged.bytes();
  }
};

class ProductExecutor : public Executor {
 public:
  ProductExecutor(const Problem& problem, const Gpu& gpu, const Schedule& schedule)
      : problem_(problem),
        form_(canonical_form(problem)),
        device_(gpu.device),
        multiprocessors_(gpu.multiprocessors),
        grain_(schedule.grain),
        bunch_(std::max<Index>(1, choose_sampled_gpu_tiling(form_).cols / form_.block.cols)),
        layout_(problem, schedule, bunch_) {
    static_cast<void>(layout_.memory.on(gpu.device));
    if (has_masks()) ResidentPattern::of(problem.pattern, form_.by_columns).upload(gpu.device);
  }

  [[nodiscard]] std::size_t memory_bytes() const override { return layout_.memory.bytes(); }

  [[nodiscard]] std::size_t workspace_bytes(Index size) const override {
    return Scratch::workspace_for(rooms_for(args_for(size), false).bytes());
  }

  [[nodiscard]] std::string kernel() const override {
    const ProductArgs args = args_for(problem_.size);
    constexpr std::array kNames{"tensor", "fma", "thin"};
    return concat(args.sampled ? "sddmm_" : "spmm_",
                  suits_bands(args.size) ? "band" : kNames[static_cast<int>(args.tiling.kernel)],
                  "_", problem_.dtype, "_cuda");
  }

  void run(const ProductCall& call, const Context& context) const override {
    ProductArgs args = args_for(call.size);
    args.batch = batch_of(call.batch);
    args.summed = call.sum_batch ? call.batch.product() : 1;
    args.lhs = factor_of(matrices_of(call.lhs, form_.by_columns), form_.block.rows);
    Matrices<const std::byte> rhs = matrices_of(call.rhs, true);
    // A vector has no next column, so that unused stride must not make it look misaligned.
    if (!args.sampled && call.size == 1) rhs.first.row_stride = 0;
    args.rhs = factor_of(rhs, args.sampled ? form_.shape.cols : call.size);
    // In the dots kernel, lanes share a sum only if that makes their loads contiguous.
    if (args.sampled) args.tiling.along = args.rhs.along_depth ? lanes_for(call.size / 4) : 1;
    const Stream stream(call.device, context);
    const Index matrices = call.sum_batch ? 1 : call.batch.product();
    run(args, matrices, call, stream, context);
    if (!args.sampled || !has_masks()) return;
    const Matrices<std::byte> out = matrices_of(call.out);
    queue_rows(problem_.pattern, false,
               {.operation = RowsArgs::copy,
                .batch = batch_of(call.batch),
                .input = read_only(out),
                .out = out},
               matrices, stream);
  }

  // The kernels read blocks in their stored order, so packing only makes a contiguous copy.
  [[nodiscard]] Array pack(const ConstView& values, const Context& context) const override {
    const int device = values.device == kHost ? device_ : values.device;
    Array copy = Array::uninitialized_on_cuda(values.dtype, values.shape, device);
    if (values.device == kHost) {
      tilemul::transfer(BlockMatrix(problem_.pattern, values).astype(values.dtype).values(),
                        copy.view(), context);
    } else {
      copy_values(problem_.pattern, values, copy.view(), context);
      cuda::synchronize(device, context);
    }
    return copy;
  }

 private:
  [[nodiscard]] bool has_masks() const { return !problem_.pattern.masks().empty(); }

  // A size much smaller than the planned one has too few panels to fill the GPU with bands.
  [[nodiscard]] bool suits_bands(Index size) const {
    return layout_.band_tiling && size > kThinSide && 4 * size > problem_.size;
  }

  [[nodiscard]] ProductArgs args_for(Index size) const {
    ProductArgs args{};
    args.sampled = problem_.op == Op::sampled;
    args.keep = problem_.keep;
    args.shape = form_.shape;
    args.block = form_.block;
    args.block_rows_per_group = static_cast<int>(form_.grid.rows);
    args.size = size;
    args.planned_size = problem_.size;
    args.grain = grain_;
    args.tiling = args.sampled ? choose_sampled_gpu_tiling(form_)
                               : choose_gpu_tiling(form_, size, multiprocessors_);
    args.strips = static_cast<int>(ceil_div(form_.block.rows, args.tiling.rows));
    return args;
  }

  [[nodiscard]] Rooms rooms_for(const ProductArgs& args, bool is_packed) const {
    Rooms rooms{.partials = {layout_.slots,
                             {form_.block.rows, widest_of(layout_.partial_spans, args)},
                             *problem_.partial_dtype}};
    if (layout_.carried.size() > 0) {
      rooms.carry = args.sampled
                        ? Room{form_.num_blocks, form_.block, sum_type(form_.dtype)}
                        : Room{form_.groups, {form_.shape.rows, args.size}, sum_type(form_.dtype)};
    }
    if (has_masks() && !args.sampled && !is_packed)
      rooms.values = {form_.num_blocks, form_.block, form_.dtype};
    // A thin kernel's lanes read along the rows of the dense operand. If those are not contiguous
    // and are read more than once, a transposed copy pays.
    if (args.tiling.across >= 8 && args.rhs.along_depth &&
        form_.num_blocks > form_.groups * form_.grid.cols) {
      rooms.staged = {form_.groups, {form_.shape.cols, args.size}, form_.dtype};
    }
    return rooms;
  }

  void run(ProductArgs& args, Index matrices, const ProductCall& call, const Stream& stream,
           const Context& context) const {
    const StridedBatch<std::byte>& out = call.out;
    const EpilogueArgs& epilogue = call.epilogue;
    const Rooms rooms = rooms_for(args, call.packed);
    const Index each = rooms.bytes();
    const Index room = context.workspace.empty()
                           ? kKeptScratchBytes
                           : std::ssize(context.workspace) - Scratch::kAlignment;
    const Index wave = each == 0 ? matrices : std::clamp<Index>(room / each, 1, matrices);
    const std::byte* indices = layout_.memory.on(stream);
    const Scratch scratch(stream, wave * each, context);
    args.entries = layout_.entries.at(indices);
    args.sources = layout_.sources.at(indices);

    const bool column_major = out.first.row_stride == 1 && out.first.col_stride != 1;
    const Destination stored{matrices_of(out), epilogue.alpha, epilogue.beta, epilogue.activation,
                             epilogue.bias};
    const Destination partials{rooms.partials.at(scratch.data(), each, column_major)};
    const Destination carried{
        rooms.carry.at(scratch.data() + rooms.partials.bytes(), each, column_major)};
    const Destination added{.matrices = carried.matrices, .beta = 1};
    const bool carries = layout_.carried.size() > 0;

    TransposeArgs staging{
        args.batch, args.rhs.matrices,
        rooms.staged.at(scratch.data() + each - rooms.staged.bytes(), each, false),
        rooms.staged.shape};
    staging.from.first = staging.from.first.transposed();
    if (rooms.staged.count > 0) {
      Matrices<const std::byte> staged = read_only(staging.to);
      staged.first = staged.first.transposed();
      args.rhs = factor_of(staged, args.size);
    }
    RowsArgs clearing{
        .operation = RowsArgs::copy,
        .batch = args.batch,
        .input = args.lhs.matrices,
        .out = rooms.values.at(scratch.data() + rooms.partials.bytes() + rooms.carry.bytes(), each,
                               form_.by_columns)};
    if (rooms.values.count > 0) args.lhs = factor_of(read_only(clearing.out), form_.block.rows);
    if (has_masks() && !args.sampled)
      args.block_rows = ResidentPattern::of(problem_.pattern, form_.by_columns).on(stream);

    for (Index first = 0; first < matrices; first += wave) {
      const Index count = std::min(wave, matrices - first);
      args.batch.first = staging.batch.first = clearing.batch.first = first;
      if (rooms.values.count > 0)
        queue_rows(problem_.pattern, form_.by_columns, clearing, count, stream);
      if (rooms.staged.count > 0) {
        const Index squares = ceil_div(staging.shape.rows, kTransposedSide) *
                              ceil_div(staging.shape.cols, kTransposedSide);
        stream.launch(transpose_kernel(form_.dtype), {squares, form_.groups, count}, staging);
      }
      args.destinations = {carries ? carried : stored, added, partials};
      args.reads_carry = false;
      for (const Layout::Pass& pass : layout_.passes) {
        if (suits_bands(args.size) && fits_bands(args)) {
          multiply_bands(args, indices, count, stream);
        } else {
          multiply(args, layout_.segments.at(indices), pass.segments, count, stream);
        }
        reduce(args, layout_.totals.at(indices), pass.totals, count, stream);
      }
      args.destinations[0] = stored;
      args.reads_carry = true;
      reduce(args, layout_.totals.at(indices), layout_.carried, count, stream);
    }
  }

  void multiply(ProductArgs& args, const Segment* segments, Range range, Index matrices,
                const Stream& stream) const {
    if (range.size() == 0) return;
    args.segments = segments + range.begin;
    args.count = range.size();
    const GpuTiling& tiling = args.tiling;
    if (tiling.kernel == GpuKernel::thin && args.sampled) {
      return stream.launch(dots_kernel(form_.dtype),
                           {ceil_div(args.count, kProductThreads / kWarp), 1, matrices}, args);
    }
    if (tiling.kernel == GpuKernel::thin) {
      return stream.launch(thin_kernel(form_.dtype, tiling),
                           {ceil_div(args.count * args.strips, tiling.teams()),
                            ceil_div(widest_of(layout_.task_spans, args), tiling.cols), matrices},
                           args);
    }
    const Index panels =
        args.sampled ? ceil_div(bunch_ * form_.block.cols, tiling.cols)
                     : most_over(layout_.task_spans, args, [&](Range columns) {
                         return ceil_div(columns.end, tiling.cols) - columns.begin / tiling.cols;
                       });
    stream.launch(tiled_kernel(form_.dtype, args),
                  grid_of(args, args.count * args.strips, panels, matrices), args);
  }

  void multiply_bands(const ProductArgs& product, const std::byte* indices, Index matrices,
                      const Stream& stream) const {
    const BandTiling& tiling = *layout_.band_tiling;
    BandArgs args{product, layout_.bands.at(indices), layout_.steps.at(indices),
                  layout_.strips.at(indices)};
    stream.launch(band_kernel(form_.dtype, tiling.cell_rows),
                  grid_of(args, layout_.num_bands, ceil_div(args.size, tiling.cols), matrices),
                  args);
  }

  void reduce(ProductArgs& args, const Total* totals, Range range, Index matrices,
              const Stream& stream) const {
    if (range.size() == 0) return;
    args.totals = totals + range.begin;
    args.count = range.size();
    const Index elements = form_.block.rows * widest_of(layout_.total_spans, args);
    stream.launch(reduce_kernel(sum_type(form_.dtype)),
                  {ceil_div(args.count, kProductThreads / kWarp),
                   ceil_div(elements, kReducedByWarp), matrices},
                  args);
  }

  const Problem& problem_;
  CanonicalProblem form_;
  int device_;
  int multiprocessors_;
  Index grain_;
  Index bunch_;
  Layout layout_;
};

std::unique_ptr<Executor> make_executor(const Problem& problem, const Target& target,
                                        const Planned& planned) {
  return std::make_unique<ProductExecutor>(problem, *target.gpu, planned.schedule);
}

}  // namespace

Factor factor_of(const Matrices<const std::byte>& matrices, Index rows) {
  const ConstMatrixRef& matrix = matrices.first;
  const bool along_depth =
      matrix.col_stride == 1 ||
      (matrix.row_stride != 1 && std::abs(matrix.col_stride) < std::abs(matrix.row_stride));
  const ConstMatrixRef lying = along_depth ? matrix : matrix.transposed();
  const bool is_near = real(rows) * std::abs(real(matrix.row_stride)) +
                           kTensorSide * std::abs(real(matrix.col_stride)) <
                       0x1p34;
  return {matrices, along_depth,
          is_near && has_aligned_rows(lying, matrices.batch_strides) &&
              has_aligned_rows(lying, std::array{matrices.stride})};
}

Kernel<ProductArgs> tiled_kernel(DType dtype, const ProductArgs& args) {
  if (args.tiling.kernel == GpuKernel::fma) return fma_kernel(sum_type(dtype), args.tiling.rows);
  const auto kernel = dtype == DType::float16 ? tensor_kernel<Float16> : tensor_kernel<BFloat16>;
  return kernel(args.tiling.rows, args.lhs.along_depth, args.rhs.along_depth);
}

const Backend& backend() {
  static constexpr Backend kBackend{make_executor, run_softmax, attend,          attend_backward,
                                    run_selection, run_grouped, run_grouped_grad};
  return kBackend;
}

}  // namespace tilemul::cuda
