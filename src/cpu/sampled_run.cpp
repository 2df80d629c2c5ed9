// One call of the sampled product.

#include <array>

#include "cpu/sampled.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// A thread that finishes early takes over slices of the others' tasks.
constexpr Index kSlices = 16;
constexpr Index kSlabDepth = 16;

}  // namespace

/// The state of one call.
class SampledExecutor::Run {
 public:
  Run(const SampledExecutor& plan, const SampledCall& call, const Context& context)
      : plan_(plan),
        frame_(plan.frame_),
        call_(call),
        unit_(size_of(plan.sum_)),
        steps_per_unit_(plan.tiling_.pairs ? 2 : 1),
        matrices_(call.sum_batch ? 1 : call.batch.product()),
        inner_units_(ceil_div(call.inner, steps_per_unit_)),
        depth_(inner_units_ * (call.sum_batch ? call.batch.product() : 1)),
        round_depth_(plan.round_depth(depth_)),
        packed_width_(!plan.tiling_.dots && frame_.block.cols % plan.lanes_ == 0
                          ? plan.lanes_
                          : frame_.block.cols),
        carries_(plan.agenda_.has_adds() || round_depth_ < depth_),
        team_(choose_sampled_tiling(frame_, plan.target_, depth_ * steps_per_unit_).cycles *
                  static_cast<double>(matrices_),
              plan.target_, context),
        streams_(outgrows_caches()),
        workspace_(plan.demand(round_depth_, carries_), team_.size(), matrices_, context) {}

  void run() {
    const Index slices = team_.size() > 1 && matrices_ == 1 ? kSlices : 1;
    for (; first_matrix_ < matrices_; first_matrix_ += workspace_.wave()) {
      const Index wave = std::min(workspace_.wave(), matrices_ - first_matrix_);
      round_ = {};
      do {
        round_ = {round_.end, std::min(depth_, round_.end + round_depth_)};
        if (!reads_in_place(call_.rhs.first.transposed()) || !plan_.tiling_.dots) pack_rhs(wave);
        plan_.agenda_.run(
            team_, workspace_, wave, slices,
            [&](int worker, Index task, Index matrix, Index slice) {
              compute(worker, task, matrix, slice, slices);
            },
            [&](Index reduction, Index matrix) {
              reduce(plan_.schedule_.reductions[reduction], matrix);
            });
      } while (round_.end < depth_);
      if (carries_ || plan_.agenda_.num_slots() > 0) finish_all(wave);
    }
  }

 private:
  // A task's work on one block row of one matrix.
  struct Item {
    int worker;
    Index task;
    Index matrix;
    Index group;
    Index first_row;
    Range depth;
  };

  // Such an output would only be fetched to be overwritten.
  [[nodiscard]] bool outgrows_caches() const {
    const Tile& out = call_.out.first;
    const Index per_line = kCacheLine / unit_;
    const Dims& batch_strides = call_.out.batch_strides;
    return real(matrices_ * frame_.num_blocks * frame_.block.area() * unit_) >=
               real(2 * plan_.target_.l2_bytes * team_.size()) &&
           reinterpret_cast<std::uintptr_t>(out.data) % kCacheLine == 0 &&
           out.row_stride % per_line == 0 && call_.out.stride % per_line == 0 &&
           std::all_of(batch_strides.begin(), batch_strides.end(),
                       [&](Index stride) { return stride % per_line == 0; });
  }

  // Whether an operand, with its columns along the depth, already is what the kernels read.
  [[nodiscard]] bool reads_in_place(const ConstTile& operand) const {
    const bool has_units = plan_.tiling_.pairs ? call_.inner % 2 == 0 : operand.dtype == plan_.sum_;
    return has_units && operand.col_stride == 1 && depth_ == inner_units_;
  }

  // Copies a range of the depth. `operand(item)` has its rows along the inner dimension.
  template <class Operand>
  void pack(const Operand& operand, Index matrix, Range depth, const Tile& to, Index cols) const {
    for (Index at = depth.begin; at < depth.end;) {
      const Index item = at / inner_units_;
      const Index stop = std::min(depth.end, (item + 1) * inner_units_);
      const Index first = (at - item * inner_units_) * steps_per_unit_;
      const Index rows = std::min(call_.inner - first, (stop - at) * steps_per_unit_);
      (plan_.tiling_.pairs ? plan_.choice_.pairs->pack_pairs : plan_.choice_.kernels->copy)(
          operand(call_.sum_batch ? item : first_matrix_ + matrix).at(first, 0),
          to.at(at - depth.begin, 0), rows, cols);
      at = stop;
    }
  }

  // One block column of the packed B, with its rows along the round.
  [[nodiscard]] Tile packed_rhs(Index matrix, Index place) const {
    const bool dots = plan_.tiling_.dots;
    const Index width = frame_.block.cols;
    return Tile{workspace_.of_matrix(matrix, Demand::kStaged), plan_.sum_, dots ? 1 : packed_width_,
                dots ? round_depth_ : 1}
        .shifted(place * width * round_depth_);
  }

  void pack_rhs(Index wave) const {
    const std::vector<std::int32_t>& used = plan_.used_columns_;
    const Index count = std::ssize(used);
    // A few rows at a time are read along, which the hardware prefetches.
    const Index slab = plan_.tiling_.dots ? round_.size() : kSlabDepth;
    team_.split(wave * count, [&](int /*worker*/, Index first, Index end) {
      for (Index top = round_.begin; top < round_.end; top += slab) {
        for (Index at = first; at < end;) {
          const Index place = at % count;
          const Index line = used[place] % frame_.grid.cols;
          // Packed along the depth, neighbouring block columns form a single tile.
          Index lines = 1;
          while (plan_.tiling_.dots && at + lines < end && place + lines < count &&
                 used[place + lines] == used[place] + lines && line + lines < frame_.grid.cols) {
            ++lines;
          }
          pack_columns(at / count, place, lines, {top, std::min(round_.end, top + slab)});
          at += lines;
        }
      }
    });
  }

  void pack_columns(Index matrix, Index place, Index lines, Range depth) const {
    const Index group = plan_.used_columns_[place] / frame_.grid.cols;
    const Index first = plan_.used_columns_[place] % frame_.grid.cols * frame_.block.cols;
    const Index width = lines * packed_width_;
    for (Index col = 0; col < lines * frame_.block.cols && first + col < frame_.shape.cols;
         col += width) {
      const Index cols = std::min(width, frame_.shape.cols - first - col);
      const Tile to =
          packed_rhs(matrix, place).shifted(col * round_depth_).at(depth.begin - round_.begin, 0);
      pack([&](Index item) { return call_.rhs.at(call_.batch, item, group).at(0, first + col); },
           matrix, depth, to, cols);
      if (cols < width) plan_.store_.clear(to.at(0, cols), {depth.size(), width - cols});
    }
  }

  [[nodiscard]] Tile block_in(std::byte* memory, DType dtype, Index position) const {
    return Tile{memory, dtype, frame_.block.cols, 1}.shifted(position * frame_.block.area());
  }

  [[nodiscard]] Tile partial(Index matrix, Index slot) const {
    return block_in(workspace_.of_matrix(matrix, Demand::kPartials), *plan_.problem_.partial_dtype,
                    slot);
  }

  [[nodiscard]] Tile carry(Index matrix, Index block) const {
    return block_in(workspace_.of_matrix(matrix, Demand::kCarry), plan_.sum_, block);
  }

  [[nodiscard]] Tile out(Index matrix, Index block) const {
    return call_.out.at(call_.batch, first_matrix_ + matrix, block);
  }

  [[nodiscard]] std::pair<Tile, Finish> destination(Sink sink, Index matrix, Index block) const {
    if (!carries_) return {out(matrix, block), call_.finish};
    return {carry(matrix, block), {.beta = sink == Sink::add || round_.begin > 0 ? 1.0 : 0.0}};
  }

  void compute(int worker, Index task, Index matrix, Index slice, Index slices) const {
    const Range share = plan_.schedule_.extent(plan_.schedule_.tasks[task].pieces, round_.size());
    const Range depth{round_.begin + share.begin, round_.begin + share.end};
    const Range all = plan_.task_rows_[task];
    const Range rows{all.begin + all.size() * slice / slices,
                     all.begin + all.size() * (slice + 1) / slices};
    for (const Row& row : std::span(plan_.rows_).subspan(rows.begin, rows.size())) {
      stop_if_interrupted();
      const Item item{worker,
                      task,
                      matrix,
                      row.line / frame_.grid.rows,
                      row.line % frame_.grid.rows * frame_.block.rows,
                      depth};
      const Range computed =
          depth.size() > 0 ? row.computed : Range{row.blocks.end, row.blocks.end};
      deliver(item, {row.blocks.begin, computed.begin}, plan_.store_.zeros(), 0);
      deliver(item, {computed.end, row.blocks.end}, plan_.store_.zeros(), 0);
      if (computed.size() == 0) continue;
      SampledJob job = job_with_lhs(item);
      for (Index at = computed.begin; at < computed.end; at += plan_.bunch_) {
        multiply(item, job, {at, std::min(computed.end, at + plan_.bunch_)});
      }
    }
    if (streams_) std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  [[nodiscard]] SampledJob job_with_lhs(const Item& item) const {
    const Index rows = std::min(frame_.block.rows, frame_.shape.rows - item.first_row);
    const auto lhs = [&](Index number) {
      return call_.lhs.at(call_.batch, number, item.group).at(item.first_row, 0).transposed();
    };
    SampledJob job{};
    job.rows = static_cast<int>(rows);
    job.depth = item.depth.size();
    if (reads_in_place(call_.lhs.first)) {
      const ConstTile tile =
          lhs(first_matrix_ + item.matrix).at(item.depth.begin * steps_per_unit_, 0);
      job.lhs = tile.data;
      job.lhs_row_stride = tile.col_stride * size_of(tile.dtype);
      job.lhs_depth_stride = unit_;
      return job;
    }
    // Where the kernel leaves the choice, the copy does not transpose.
    const bool along_depth = plan_.tiling_.dots || call_.lhs.first.row_stride != 1 ||
                             (plan_.tiling_.pairs && plan_.choice_.has_matrix_registers);
    const Tile packed{workspace_.of_worker(item.worker, Demand::kOperand), plan_.sum_,
                      along_depth ? 1 : rows, along_depth ? job.depth : 1};
    pack(lhs, item.matrix, item.depth, packed, rows);
    job.lhs = packed.data;
    job.lhs_row_stride = packed.col_stride * unit_;
    job.lhs_depth_stride = packed.row_stride * unit_;
    return job;
  }

  // `blocks` is a range of the plan's sorted blocks, all in the item's row.
  void multiply(const Item& item, SampledJob& job, Range blocks) const {
    const bool dots = plan_.tiling_.dots;
    const Index width = frame_.block.cols;
    const Index strip_width = dots ? 1 : plan_.lanes_;
    const bool rhs_in_place = dots && reads_in_place(call_.rhs.first.transposed());
    const ConstTile rhs =
        rhs_in_place ? call_.rhs.at(call_.batch, first_matrix_ + item.matrix, item.group)
                           .at(item.depth.begin * steps_per_unit_, 0)
                     : packed_rhs(item.matrix, 0).at(item.depth.begin - round_.begin, 0).as_const();
    const Index rhs_block_stride = width * (rhs_in_place ? rhs.col_stride : round_depth_);

    // With nothing to convert or to add, the kernel stores straight into the output.
    const Tile first_out = out(item.matrix, 0);
    const bool direct = !carries_ && plan_.schedule_.tasks[item.task].sink == Sink::write &&
                        call_.finish.is_identity() && first_out.dtype == plan_.sum_ &&
                        (dots || (first_out.col_stride == 1 && width == plan_.sums_width_));
    const Tile sums = direct ? first_out
                             : Tile{workspace_.of_worker(item.worker, Demand::kSums), plan_.sum_,
                                    plan_.sums_width_, 1};
    const Index sums_stride = direct ? call_.out.stride : frame_.block.rows * plan_.sums_width_;

    std::array<const std::byte*, kMaxBlockSide> strips;  // NOLINT(*-member-init)
    std::array<std::byte*, kMaxBlockSide> targets;       // NOLINT(*-member-init)
    const std::int32_t* columns = plan_.problem_.pattern.indices().data();
    job.count = 0;
    for (Index at = blocks.begin; at < blocks.end; ++at) {
      const Index block = plan_.blocks_[at];
      const ConstTile from = rhs.shifted(
          (rhs_in_place ? columns[block] : plan_.column_place_[block]) * rhs_block_stride);
      const Tile to = sums.shifted((direct ? block : at - blocks.begin) * sums_stride);
      const Index cols = std::min(width, frame_.shape.cols - columns[block] * width);
      for (Index col = 0; col < cols; col += strip_width, ++job.count) {
        strips[job.count] =
            (packed_width_ == width ? from.at(0, col) : from.shifted(col * round_depth_)).data;
        targets[job.count] = to.at(0, col).data;
      }
    }
    job.rhs = strips.data();
    job.rhs_depth_stride = packed_width_ * unit_;
    job.streams = direct && streams_;
    job.out = targets.data();
    job.out_row_stride = sums.row_stride * unit_;
    const Arithmetic& arithmetic =
        plan_.tiling_.pairs ? plan_.choice_.pairs->arithmetic : plan_.choice_.sums->arithmetic;
    (dots ? arithmetic.sample_columns : arithmetic.sample_strips)(job);

    if (direct) {
      mask_blocks(item, blocks);
    } else {
      deliver(item, blocks, sums.as_const(), sums_stride);
    }
  }

  // The sums of `blocks` lie `stride` elements apart.
  void deliver(const Item& item, Range blocks, const ConstTile& sums, Index stride) const {
    if (blocks.size() == 0) return;
    const Sink sink = plan_.schedule_.tasks[item.task].sink;
    const Index first_of_task = plan_.rows_[plan_.task_rows_[item.task].begin].blocks.begin;
    const Shape block = frame_.block;
    for (Index at = blocks.begin; at < blocks.end;) {
      const auto [to, finish] =
          sink == Sink::partial
              ? std::pair(
                    partial(item.matrix, plan_.agenda_.first_slot(item.task) + at - first_of_task),
                    Finish{})
              : destination(sink, item.matrix, plan_.blocks_[at]);
      // Blocks that follow each other on both sides are stored as one tall tile.
      const Index to_stride = sink == Sink::partial || carries_ ? block.area() : call_.out.stride;
      const bool stacks = to_stride == block.rows * to.row_stride;
      Index count = 1;
      while (stacks && at + count < blocks.end &&
             plan_.blocks_[at + count] == plan_.blocks_[at] + count) {
        ++count;
      }
      plan_.store_.deliver(sums.shifted((at - blocks.begin) * stride), to,
                           {count * block.rows, block.cols}, finish);
      at += count;
    }
    if (sink != Sink::partial && !carries_) mask_blocks(item, blocks);
  }

  void reduce(const Reduction& reduction, Index matrix) const {
    const auto source = [&](Index i) {
      return partial(matrix, plan_.agenda_.source(reduction.sources.begin + i).slot).as_const();
    };
    for (Index block = reduction.outputs.begin; block < reduction.outputs.end; ++block) {
      const auto [to, finish] = destination(reduction.sink, matrix, block);
      plan_.store_.reduce(reduction.sources.size(), source, to, frame_.block, finish);
    }
  }

  // Stores what was carried, and masks what tasks did not store themselves.
  void finish_all(Index wave) const {
    const auto indptr = plan_.problem_.pattern.indptr();
    const Index lines = std::ssize(indptr) - 1;
    team_.split(wave * lines, [&](int /*worker*/, Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const Index matrix = i / lines;
        const Index line = i % lines;
        for (Index block = indptr[line]; block < indptr[line + 1]; ++block) {
          if (carries_) {
            plan_.store_.deliver(carry(matrix, block).as_const(), out(matrix, block), frame_.block,
                                 call_.finish);
          }
          mask_block(matrix, line % frame_.grid.rows * frame_.block.rows, block);
        }
      }
    });
  }

  void mask_blocks(const Item& item, Range blocks) const {
    // Without a triangle and above the bottom edge, only a row's last block can be ragged.
    const bool only_last =
        plan_.problem_.keep == Keep::all && item.first_row + frame_.block.rows <= frame_.shape.rows;
    for (Index at = only_last ? blocks.end - 1 : blocks.begin; at < blocks.end; ++at) {
      mask_block(item.matrix, item.first_row, plan_.blocks_[at]);
    }
  }

  // Sets padding, and elements outside the triangle, to zero.
  void mask_block(Index matrix, Index first_row, Index number) const {
    const Shape block = frame_.block;
    const Index first_col = plan_.problem_.pattern.indices()[number] * block.cols;
    const Index cols = std::min(block.cols, frame_.shape.cols - first_col);
    const auto kept = [&](Index i) -> Range {
      const Index diagonal = first_row + i - first_col;
      if (first_row + i >= frame_.shape.rows) return {0, 0};
      if (plan_.problem_.keep == Keep::lower) return {0, std::clamp<Index>(diagonal + 1, 0, cols)};
      if (plan_.problem_.keep == Keep::upper) return {std::clamp<Index>(diagonal, 0, cols), cols};
      return {0, cols};
    };
    if (kept(0).size() == block.cols && kept(block.rows - 1).size() == block.cols) return;
    const Tile tile = out(matrix, number);
    for (Index i = 0; i < block.rows; ++i) {
      const Range row = kept(i);
      if (row.begin > 0) plan_.store_.clear(tile.at(i, 0), {1, row.begin});
      if (row.end < block.cols) plan_.store_.clear(tile.at(i, row.end), {1, block.cols - row.end});
    }
  }

  const SampledExecutor& plan_;
  const Frame& frame_;
  const SampledCall& call_;
  const Index unit_;
  const Index steps_per_unit_;
  const Index matrices_;
  const Index inner_units_;
  const Index depth_;
  const Index round_depth_;
  // Of a row of the packed B: a block's, or where that is whole vectors, one strip's.
  const Index packed_width_;
  const bool carries_;
  const Team team_;
  const bool streams_;
  const Workspace workspace_;
  Index first_matrix_ = 0;
  Range round_;
};

void SampledExecutor::run(const SampledCall& call, const Context& context) const {
  Run(*this, call, context).run();
}

}  // namespace tilemul::cpu
