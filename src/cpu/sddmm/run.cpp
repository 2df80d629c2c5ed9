// One call of the sampled product.

#include <array>

#include "cpu/sddmm/executor.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// A thread that finishes early takes over slices of the others' tasks.
constexpr Index kSlices = 16;
constexpr Index kSlabDepth = 16;

}  // namespace

/// The state of one call.
class SddmmExecutor::Run {
 public:
  Run(const SddmmExecutor& plan, const ProductCall& call, const Context& context)
      : plan_(plan),
        form_(plan.form_),
        call_(call),
        masks_(Masks::of(plan.problem_.pattern)),
        unit_(size_of(plan.sum_)),
        steps_per_unit_(plan.kernel_.arithmetic.steps),
        matrices_(call.sum_batch ? 1 : call.batch.product()),
        inner_units_(ceil_div(call.size, steps_per_unit_)),
        depth_(inner_units_ * (call.sum_batch ? call.batch.product() : 1)),
        round_depth_(plan.round_depth(depth_)),
        packed_width_(!plan.kernel_.dots && form_.block.cols % plan.lanes_ == 0 ? plan.lanes_
                                                                                : form_.block.cols),
        carries_(plan.phases_.has_adds() || round_depth_ < depth_),
        team_(sampled_cycles(plan.kernel_, form_, plan.target_, depth_ * steps_per_unit_) *
                  real(matrices_),
              plan.target_, context),
        streams_(outgrows_caches()),
        workspace_(plan.parts(round_depth_, carries_), team_.size(), matrices_, context) {}

  void run() {
    const Index slices = team_.size() > 1 && matrices_ == 1 ? kSlices : 1;
    for (; first_matrix_ < matrices_; first_matrix_ += workspace_.wave()) {
      const Index wave = std::min(workspace_.wave(), matrices_ - first_matrix_);
      round_ = {};
      do {
        round_ = {round_.end, std::min(depth_, round_.end + round_depth_)};
        if (!reads_in_place(call_.rhs.first.transposed()) || !plan_.kernel_.dots) pack_rhs(wave);
        plan_.phases_.run(
            team_, workspace_, wave, slices,
            [&](int worker, Index task, Index matrix, Index slice) {
              compute(worker, task, matrix, slice, slices);
            },
            [&](Index reduction, Index matrix) {
              reduce(plan_.schedule_.reductions[reduction], matrix);
            });
      } while (round_.end < depth_);
      if (carries_ || plan_.phases_.num_slots() > 0) store_and_mask(wave);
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
    const MatrixRef& out = call_.out.first;
    const Index per_line = kCacheLine / unit_;
    const Dims& batch_strides = call_.out.batch_strides;
    return real(matrices_ * form_.num_blocks * form_.block.area() * unit_) >=
               real(2 * plan_.target_.l2_bytes * team_.size()) &&
           reinterpret_cast<std::uintptr_t>(out.data) % kCacheLine == 0 &&
           out.row_stride % per_line == 0 && call_.out.stride % per_line == 0 &&
           std::ranges::all_of(batch_strides, [&](Index stride) { return stride % per_line == 0; });
  }

  // Whether an operand, with its columns along the depth, already is what the kernels read.
  [[nodiscard]] bool reads_in_place(const ConstMatrixRef& operand) const {
    const bool has_units =
        operand.dtype == plan_.kernel_.arithmetic.operand && call_.size % steps_per_unit_ == 0;
    return has_units && operand.col_stride == 1 && depth_ == inner_units_;
  }

  // Copies a range of the depth. `operand(item)` has its rows along the inner dimension.
  template <class Operand>
  void pack(const Operand& operand, Index matrix, Range depth, const MatrixRef& to,
            Index cols) const {
    for (Index at = depth.begin; at < depth.end;) {
      const Index item = at / inner_units_;
      const Index stop = std::min(depth.end, (item + 1) * inner_units_);
      const Index first = (at - item * inner_units_) * steps_per_unit_;
      const Index rows = std::min(call_.size - first, (stop - at) * steps_per_unit_);
      packer_of(plan_.kernel_.arithmetic, plan_.primitives_)(
          operand(call_.sum_batch ? item : first_matrix_ + matrix).at(first, 0),
          to.at(at - depth.begin, 0), rows, cols);
      at = stop;
    }
  }

  // One block column of the packed B, with its rows along the round.
  [[nodiscard]] MatrixRef packed_rhs(Index matrix, Index place) const {
    const bool dots = plan_.kernel_.dots;
    const Index width = form_.block.cols;
    return MatrixRef{workspace_.of_matrix(matrix, kStaged), plan_.sum_, dots ? 1 : packed_width_,
                     dots ? round_depth_ : 1}
        .shifted(place * width * round_depth_);
  }

  void pack_rhs(Index wave) const {
    const std::vector<std::int32_t>& used = plan_.used_columns_;
    const Index count = std::ssize(used);
    // A few rows at a time are read along, which the hardware prefetches.
    const Index slab = plan_.kernel_.dots ? round_.size() : kSlabDepth;
    team_.split(wave * count, [&](int /*worker*/, Index first, Index end) {
      for (Index top = round_.begin; top < round_.end; top += slab) {
        for (Index at = first; at < end;) {
          const Index place = at % count;
          const Index block_col = used[place] % form_.grid.cols;
          // Packed along the depth, neighbouring block columns form a single matrix.
          Index block_cols = 1;
          while (plan_.kernel_.dots && at + block_cols < end && place + block_cols < count &&
                 used[place + block_cols] == used[place] + block_cols &&
                 block_col + block_cols < form_.grid.cols) {
            ++block_cols;
          }
          pack_columns(at / count, place, block_cols, {top, std::min(round_.end, top + slab)});
          at += block_cols;
        }
      }
    });
  }

  void pack_columns(Index matrix, Index place, Index block_cols, Range depth) const {
    const Index group = plan_.used_columns_[place] / form_.grid.cols;
    const Index first = plan_.used_columns_[place] % form_.grid.cols * form_.block.cols;
    const Index width = block_cols * packed_width_;
    for (Index col = 0; col < block_cols * form_.block.cols && first + col < form_.shape.cols;
         col += width) {
      const Index cols = std::min(width, form_.shape.cols - first - col);
      const MatrixRef to =
          packed_rhs(matrix, place).shifted(col * round_depth_).at(depth.begin - round_.begin, 0);
      pack([&](Index item) { return call_.rhs.at(call_.batch, item, group).at(0, first + col); },
           matrix, depth, to, cols);
      if (cols < width) plan_.writer_.clear(to.at(0, cols), {depth.size(), width - cols});
    }
  }

  [[nodiscard]] MatrixRef block_in(std::byte* memory, DType dtype, Index position) const {
    return MatrixRef{memory, dtype, form_.block.cols, 1}.shifted(position * form_.block.area());
  }

  [[nodiscard]] MatrixRef partial(Index matrix, Index slot) const {
    return block_in(workspace_.of_matrix(matrix, kPartials), *plan_.problem_.partial_dtype, slot);
  }

  [[nodiscard]] MatrixRef carry(Index matrix, Index block) const {
    return block_in(workspace_.of_matrix(matrix, kCarry), plan_.sum_, block);
  }

  [[nodiscard]] MatrixRef out(Index matrix, Index block) const {
    return call_.out.at(call_.batch, first_matrix_ + matrix, block);
  }

  [[nodiscard]] std::pair<MatrixRef, EpilogueArgs> destination(Sink sink, Index matrix,
                                                               Index block) const {
    if (!carries_) return {out(matrix, block), call_.epilogue};
    return {carry(matrix, block), {.beta = sink == Sink::add || round_.begin > 0 ? 1.0 : 0.0}};
  }

  void compute(int worker, Index task, Index matrix, Index slice, Index slices) const {
    const Range share = plan_.schedule_.extent(plan_.schedule_.tasks[task].pieces, round_.size());
    const Range depth{round_.begin + share.begin, round_.begin + share.end};
    const Range rows = even_part(plan_.task_rows_[task], slice, slices);
    for (const Row& row : std::span(plan_.rows_).subspan(rows.begin, rows.size())) {
      stop_if_interrupted();
      const Item item{worker,
                      task,
                      matrix,
                      row.block_row / form_.grid.rows,
                      row.block_row % form_.grid.rows * form_.block.rows,
                      depth};
      const Range computed =
          depth.size() > 0 ? row.computed : Range{row.blocks.end, row.blocks.end};
      deliver(item, {row.blocks.begin, computed.begin}, plan_.writer_.zeros(), 0);
      deliver(item, {computed.end, row.blocks.end}, plan_.writer_.zeros(), 0);
      if (computed.size() == 0) continue;
      SddmmArgs args = args_with_lhs(item);
      for (Index at = computed.begin; at < computed.end; at += plan_.bunch_) {
        multiply(item, args, {at, std::min(computed.end, at + plan_.bunch_)});
      }
    }
    if (streams_) std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  [[nodiscard]] SddmmArgs args_with_lhs(const Item& item) const {
    const Index rows = std::min(form_.block.rows, form_.shape.rows - item.first_row);
    const auto lhs = [&](Index number) {
      return call_.lhs.at(call_.batch, number, item.group).at(item.first_row, 0).transposed();
    };
    SddmmArgs args{};
    args.rows = static_cast<int>(rows);
    args.depth = item.depth.size();
    if (reads_in_place(call_.lhs.first)) {
      const ConstMatrixRef corner =
          lhs(first_matrix_ + item.matrix).at(item.depth.begin * steps_per_unit_, 0);
      args.lhs = corner.data;
      args.lhs_row_stride = corner.col_stride * size_of(corner.dtype);
      args.lhs_depth_stride = unit_;
      return args;
    }
    // Where the kernel leaves the choice, the copy does not transpose.
    const bool along_depth = plan_.kernel_.dots || call_.lhs.first.row_stride != 1 ||
                             plan_.kernel_.arithmetic.in_matrix_registers;
    const MatrixRef packed{workspace_.of_worker(item.worker, kOperand), plan_.sum_,
                           along_depth ? 1 : rows, along_depth ? args.depth : 1};
    pack(lhs, item.matrix, item.depth, packed, rows);
    args.lhs = packed.data;
    args.lhs_row_stride = packed.col_stride * unit_;
    args.lhs_depth_stride = packed.row_stride * unit_;
    return args;
  }

  // `blocks` is a range of the plan's sorted blocks, all in the item's row.
  void multiply(const Item& item, SddmmArgs& args, Range blocks) const {
    const bool dots = plan_.kernel_.dots;
    const Index width = form_.block.cols;
    const Index strip_width = dots ? 1 : plan_.lanes_;
    const bool rhs_in_place = dots && reads_in_place(call_.rhs.first.transposed());
    const ConstMatrixRef rhs =
        rhs_in_place ? call_.rhs.at(call_.batch, first_matrix_ + item.matrix, item.group)
                           .at(item.depth.begin * steps_per_unit_, 0)
                     : packed_rhs(item.matrix, 0).at(item.depth.begin - round_.begin, 0).as_const();
    const Index rhs_block_stride = width * (rhs_in_place ? rhs.col_stride : round_depth_);

    // With nothing to convert or to add, the kernel stores straight into the output.
    const MatrixRef first_out = out(item.matrix, 0);
    const bool direct = !carries_ && plan_.schedule_.tasks[item.task].sink == Sink::write &&
                        call_.epilogue.is_identity() && first_out.dtype == plan_.sum_ &&
                        (dots || (first_out.col_stride == 1 && width == plan_.sums_width_));
    const MatrixRef sums = direct ? first_out
                                  : MatrixRef{workspace_.of_worker(item.worker, kSums), plan_.sum_,
                                              plan_.sums_width_, 1};
    const Index sums_stride = direct ? call_.out.stride : form_.block.rows * plan_.sums_width_;

    std::array<const std::byte*, kMaxBlockSide> strips;  // NOLINT(*-member-init)
    std::array<std::byte*, kMaxBlockSide> targets;       // NOLINT(*-member-init)
    const std::int32_t* columns = plan_.problem_.pattern.indices().data();
    args.count = 0;
    for (Index at = blocks.begin; at < blocks.end; ++at) {
      const Index block = plan_.blocks_[at];
      const ConstMatrixRef from = rhs.shifted(
          (rhs_in_place ? columns[block] : plan_.column_place_[block]) * rhs_block_stride);
      const MatrixRef to = sums.shifted((direct ? block : at - blocks.begin) * sums_stride);
      const Index cols = std::min(width, form_.shape.cols - columns[block] * width);
      for (Index col = 0; col < cols; col += strip_width, ++args.count) {
        strips[args.count] =
            (packed_width_ == width ? from.at(0, col) : from.shifted(col * round_depth_)).data;
        targets[args.count] = to.at(0, col).data;
      }
    }
    args.rhs = strips.data();
    args.rhs_depth_stride = packed_width_ * unit_;
    args.streams = direct && streams_;
    args.out = targets.data();
    args.out_row_stride = sums.row_stride * unit_;
    plan_.kernel_.run(args);

    if (direct) {
      mask_blocks(item, blocks);
    } else {
      deliver(item, blocks, sums.as_const(), sums_stride);
    }
  }

  // The sums of `blocks` lie `stride` elements apart.
  void deliver(const Item& item, Range blocks, const ConstMatrixRef& sums, Index stride) const {
    if (blocks.size() == 0) return;
    const Sink sink = plan_.schedule_.tasks[item.task].sink;
    const Index first_of_task = plan_.rows_[plan_.task_rows_[item.task].begin].blocks.begin;
    const Shape block = form_.block;
    for (Index at = blocks.begin; at < blocks.end;) {
      const auto [to, epilogue] =
          sink == Sink::partial
              ? std::pair(
                    partial(item.matrix, plan_.phases_.first_slot(item.task) + at - first_of_task),
                    EpilogueArgs{})
              : destination(sink, item.matrix, plan_.blocks_[at]);
      // Blocks that follow each other on both sides are stored as one tall matrix.
      const Index to_stride = sink == Sink::partial || carries_ ? block.area() : call_.out.stride;
      const bool joins = to_stride == block.rows * to.row_stride;
      Index count = 1;
      while (joins && at + count < blocks.end &&
             plan_.blocks_[at + count] == plan_.blocks_[at] + count) {
        ++count;
      }
      plan_.writer_.deliver(sums.shifted((at - blocks.begin) * stride), to,
                            {count * block.rows, block.cols}, epilogue);
      at += count;
    }
    if (sink != Sink::partial && !carries_) mask_blocks(item, blocks);
  }

  void reduce(const Reduction& reduction, Index matrix) const {
    const auto source = [&](Index i) {
      return partial(matrix, plan_.phases_.source(reduction.sources.begin + i).slot).as_const();
    };
    for (Index block = reduction.outputs.begin; block < reduction.outputs.end; ++block) {
      const auto [to, epilogue] = destination(reduction.sink, matrix, block);
      plan_.writer_.reduce(reduction.sources.size(), source, to, form_.block, epilogue);
    }
  }

  // Stores what was carried, and masks what tasks did not store themselves.
  void store_and_mask(Index wave) const {
    const auto indptr = plan_.problem_.pattern.indptr();
    const Index block_rows = std::ssize(indptr) - 1;
    team_.split(wave * block_rows, [&](int /*worker*/, Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const Index matrix = i / block_rows;
        const Index block_row = i % block_rows;
        for (Index block = indptr[block_row]; block < indptr[block_row + 1]; ++block) {
          if (carries_) {
            plan_.writer_.deliver(carry(matrix, block).as_const(), out(matrix, block), form_.block,
                                  call_.epilogue);
          }
          mask_block(matrix, block_row % form_.grid.rows * form_.block.rows, block);
        }
      }
    });
  }

  void mask_blocks(const Item& item, Range blocks) const {
    // Without masks or a triangle, and above the bottom edge, only a row's last block is cut.
    const bool only_last = masks_.empty() && plan_.problem_.keep == Keep::all &&
                           item.first_row + form_.block.rows <= form_.shape.rows;
    for (Index at = only_last ? blocks.end - 1 : blocks.begin; at < blocks.end; ++at) {
      mask_block(item.matrix, item.first_row, plan_.blocks_[at]);
    }
  }

  // Sets absent elements, padding, and elements outside the triangle, to zero.
  void mask_block(Index matrix, Index first_row, Index number) const {
    const Shape block = form_.block;
    if (const BlockMask mask = masks_[number]; !mask.is_whole())
      plan_.writer_.fill_absent(mask, 0, out(matrix, number), block);
    const Index first_col = plan_.problem_.pattern.indices()[number] * block.cols;
    const Index cols = std::min(block.cols, form_.shape.cols - first_col);
    const auto kept = [&](Index i) -> Range {
      const Index diagonal = first_row + i - first_col;
      if (first_row + i >= form_.shape.rows) return {0, 0};
      if (plan_.problem_.keep == Keep::lower) return {0, std::clamp<Index>(diagonal + 1, 0, cols)};
      if (plan_.problem_.keep == Keep::upper) return {std::clamp<Index>(diagonal, 0, cols), cols};
      return {0, cols};
    };
    if (kept(0).size() == block.cols && kept(block.rows - 1).size() == block.cols) return;
    const MatrixRef stored = out(matrix, number);
    for (Index i = 0; i < block.rows; ++i) {
      const Range row = kept(i);
      if (row.begin > 0) plan_.writer_.clear(stored.at(i, 0), {1, row.begin});
      if (row.end < block.cols)
        plan_.writer_.clear(stored.at(i, row.end), {1, block.cols - row.end});
    }
  }

  const SddmmExecutor& plan_;
  const CanonicalProblem& form_;
  const ProductCall& call_;
  const Masks masks_;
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

void SddmmExecutor::run(const ProductCall& call, const Context& context) const {
  Run(*this, call, context).run();
}

}  // namespace tilemul::cpu
