#pragma once

// A thread block computes one tile of S·D or of the sampled product. Asynchronous copies bring the
// steps of the sum into a ring of stages in shared memory. `Core` loads and multiplies one step.

#include "cuda/kernels/gather.hpp"

namespace tilemul::cuda {

template <class Core>
class Tiled {
  using Sum = typename Core::Sum;
  static constexpr int kRows = Core::kRows;
  static constexpr int kCols = Core::kCols;
  static constexpr int kSlice = Core::kSlice;
  static constexpr int kStages = Core::kStages;
  static constexpr int kSlicesPerStep = Core::kDepth / kSlice;

  // The slices of the sum are looked up well ahead, so that no copy waits for an index. Each thread
  // looks up one slice of a batch, for one of the two factors.
  static constexpr int kBatch = kProductThreads / 2;
  static constexpr int kStepsPerBatch = kBatch / kSlicesPerStep;
  static_assert(kStages <= kStepsPerBatch);

  struct Pipeline {
    std::array<typename Core::Stage, kStages> stages;
    std::array<std::array<Slice, 2 * kBatch>, 2> depth;
    std::array<Slice, kRows / kSlice> rows;
    std::array<Slice, kCols / kSlice> cols;
  };

  // The finished tile reuses the pipeline's memory. The padding spreads a column over the banks.
  static constexpr int kPadding = 4;
  static constexpr int kFinishedBytes =
      (kRows * kCols + kPadding * greater(kRows, kCols)) * sizeof(Sum);

 public:
  using Args = ProductArgs;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = greater<int>(sizeof(Pipeline), kFinishedBytes);

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const Corner corner(args, place);
    const Gather<kSlice> gather(args, corner.segment);
    if (corner.col >= gather.columns().end) return;

    auto& pipeline = *reinterpret_cast<Pipeline*>(shared_memory());
    const int thread = thread_index();
    if (thread < kRows / kSlice)
      pipeline.rows[thread] = gather.rows_from(corner.row + thread * kSlice);
    if (thread < kCols / kSlice)
      pipeline.cols[thread] = gather.columns_from(corner.col + thread * kSlice);
    look_up(pipeline, args, place, 0);
    barrier();

    Core core({args.lhs, gather.lhs(place.z), pipeline.rows.data()},
              {args.rhs, gather.rhs(place.z), pipeline.cols.data()});
    sum(core, pipeline, args, place, ceil_div(gather.depth(), kSlicesPerStep));
    deliver(core, args, place);
  }

 private:
  // Each phase recomputes the corner, so that it holds no registers while the sums need them all.
  struct Corner {
    TILEMUL_DEVICE Corner(const Args& args, Place place)
        : segment(args.segments[place.x / args.abreast / args.strips]),
          row(static_cast<int>(place.x / args.abreast % args.strips) * kRows) {
      // To keep loads aligned, panels start at multiples of their width. In a grouped product they
      // start with the segment, since an expert's few tokens would otherwise often take two panels.
      const Index begin = Gather<kSlice>(args, segment).columns().begin;
      col = (args.groups.is_grouped ? begin : begin / kCols * kCols) +
            (place.y * args.abreast + place.x % args.abreast) * kCols;
    }

    Segment segment;
    int row;
    Index col;
  };

  static TILEMUL_DEVICE void look_up(Pipeline& pipeline, const Args& args, Place place,
                                     Index batch) {
    const int side = thread_index() / kBatch;
    const int slice = thread_index() % kBatch;
    pipeline.depth[side][batch % 2 * kBatch + slice] =
        Gather<kSlice>(args, Corner(args, place).segment)
            .depth_slice(side == 1, batch * kBatch + slice);
  }

  static TILEMUL_DEVICE void sum(Core& core, Pipeline& pipeline, const Args& args, Place place,
                                 Index steps) {
    const auto following = [](int stage) { return stage + 1 == kStages ? 0 : stage + 1; };
    int stage = 0;
    int free_stage = 0;
    // The first turns only fill the ring. Every turn commits a group, since the waits count groups.
    for (Index fetched = 0; fetched < steps + kStages - 1; ++fetched) {
      const Index step = fetched - (kStages - 1);
      if (fetched < steps) {
        const int slice = static_cast<int>(fetched & (2 * kStepsPerBatch - 1)) * kSlicesPerStep;
        core.fetch(pipeline.stages[free_stage], &pipeline.depth[0][slice],
                   &pipeline.depth[1][slice]);
      }
      commit_copies();
      free_stage = following(free_stage);
      if (step < -1) continue;
      if (step >= 0) {
        if (step % kStepsPerBatch == 0 && step + kStepsPerBatch < steps) {
          look_up(pipeline, args, place, step / kStepsPerBatch + 1);
        }
        core.multiply(pipeline.stages[stage]);
        stage = following(stage);
      }
      wait_for_copies<kStages - 2>();
      barrier();
      if (step + 1 < steps) core.begin(pipeline.stages[stage]);
      if (step >= 0) core.end();
    }
  }

  // Stores through shared memory, so that lanes write runs along the output's contiguous axis.
  static TILEMUL_DEVICE void deliver(const Core& core, const Args& args, Place place) {
    const Corner corner(args, place);
    const Segment& segment = corner.segment;
    const int first_row = corner.row;
    const Index first_col = corner.col;
    const Range columns = Gather<kSlice>(args, segment).columns();
    constexpr int kRun = Core::kRun;
    const EpilogueWriter<Sum> writer(args, segment, place.z);
    const bool down = writer.is_column_major();
    const int row_step = down ? 1 : kCols + kPadding;
    const int col_step = down ? kRows + kPadding : 1;
    Sum* finished = reinterpret_cast<Sum*>(shared_memory());
    core.for_each_sum(
        [&](int row, int col, Sum value) { finished[row * row_step + col * col_step] = value; });
    barrier();

    const int lanes = (down ? kRows : kCols) / kRun;
    const int along = thread_index() % lanes * kRun;
    const int across = thread_index() / lanes;
    const int rows = bounded(writer.rows() - first_row, kRows);
    const int cols = bounded(columns.end - first_col, kCols);
    const int skipped = bounded(columns.begin - first_col, kCols);
    const int width = static_cast<int>(args.block.cols);
#pragma unroll 1
    for (int col = down ? skipped + across : along; col < cols;
         col += down ? kThreads / lanes : kCols) {
      Column column = writer.column(first_col + col);
      if (args.sampled) {
        const int position = static_cast<int>(first_col + col) / width;
        column = writer.column(args.entries[segment.begin + position], position,
                               static_cast<int>(first_col + col) - position * width);
      }
#pragma unroll 1
      for (int row = down ? along : across; row < rows; row += down ? kRows : kThreads / lanes) {
        writer.put(column, first_row + row, down,
                   load_pack<kRun>(finished + row * row_step + col * col_step),
                   down ? Extent{0, rows - row} : Extent{skipped - col, cols - col});
      }
    }
  }
};

}  // namespace tilemul::cuda
