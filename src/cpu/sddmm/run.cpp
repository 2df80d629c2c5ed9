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
        pitch_(round_depth_ +
               (round_depth_ > 0 && round_depth_ % kCrowdedDepth == 0 ? kSpareDepth : 0)),
        rhs_(rhs_side()),
        lhs_(lhs_side()),
        carries_(plan.phases_.has_adds() || round_depth_ < depth_),
        team_(sampled_cycles(plan.kernel_, form_, plan.target_, depth_ * steps_per_unit_) *
                  real(matrices_),
              plan.target_, context),
        streams_(outgrows_caches()),
        workspace_(plan.parts(lhs_.first + elements_of(lhs_), carries_), team_.size(), matrices_,
                   context) {}

  void run() {
    const Index slices = team_.size() > 1 && matrices_ == 1 ? kSlices : 1;
    for (; first_matrix_ < matrices_; first_matrix_ += workspace_.wave()) {
      const Index wave = std::min(workspace_.wave(), matrices_ - first_matrix_);
      round_ = {};
      do {
        round_ = {round_.end, std::min(depth_, round_.end + round_depth_)};
        if (lhs_.is_packed || rhs_.is_packed) {
          team_.run([&](int worker) {
            pack_share(lhs_, wave, worker);
            pack_share(rhs_, wave, worker);
          });
        }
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

  // An operand, oriented so that its row index runs along the depth. Its columns are then *lines*:
  // A's rows, or B's columns.
  struct Side {
    StridedBatch<const std::byte> source;
    const Lines& lines;
    // In order: the lines in a block, the lines in the operand, and the blocks in a group.
    Index block;
    Index length;
    Index grid;
    bool is_packed;
    // In the copy, either each line is contiguous, or each row of `width` lines is.
    bool along_depth;
    Index width;
    // Where its copy starts, in elements.
    Index first;
  };

  [[nodiscard]] Side lhs_side() const {
    StridedBatch<const std::byte> source = call_.lhs;
    source.first = source.first.transposed();
    // If the kernel reads both layouts, take the one that needs no transposition.
    const bool along_depth = plan_.kernel_.dots || source.first.col_stride != 1 ||
                             plan_.kernel_.arithmetic.in_matrix_registers;
    return {source,           plan_.lhs_lines_, form_.block.rows,
            form_.shape.rows, form_.grid.rows,  !lies_along_depth(source.first),
            along_depth,      form_.block.rows, elements_of(rhs_)};
  }

  [[nodiscard]] Side rhs_side() const {
    const bool dots = plan_.kernel_.dots;
    const Index block = form_.block.cols;
    return {call_.rhs,
            plan_.rhs_lines_,
            block,
            form_.shape.cols,
            form_.grid.cols,
            !dots || !lies_along_depth(call_.rhs.first),
            dots,
            !dots && block % plan_.lanes_ == 0 ? plan_.lanes_ : block,
            0};
  }

  [[nodiscard]] Index elements_of(const Side& side) const {
    return side.is_packed ? Dims{std::ssize(side.lines.used), side.block, pitch_}.product() : 0;
  }

  // An output this large should bypass the caches, or it would be fetched just to be overwritten.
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

  // Whether the kernels can read each line of an operand where it is.
  [[nodiscard]] bool lies_along_depth(const ConstMatrixRef& operand) const {
    const bool has_units =
        operand.dtype == plan_.kernel_.arithmetic.operand && call_.size % steps_per_unit_ == 0;
    return has_units && operand.row_stride == 1 && depth_ == inner_units_;
  }

  // One block's lines in the packed copy, with a row for each unit of the round's depth.
  [[nodiscard]] MatrixRef packed(const Side& side, Index matrix, Index place) const {
    return MatrixRef{workspace_.of_matrix(matrix, kStaged), plan_.sum_,
                     side.along_depth ? 1 : side.width, side.along_depth ? pitch_ : 1}
        .shifted(side.first + place * side.block * pitch_);
  }

  void pack_share(const Side& side, Index wave, int worker) const {
    if (!side.is_packed) return;
    const std::vector<std::int32_t>& used = side.lines.used;
    const Index count = std::ssize(used);
    const auto [first, end] = even_part({0, wave * count}, worker, team_.size());
    // Reads along a few rows at a time, so that the hardware prefetches them.
    const Index slab = side.along_depth ? round_.size() : kSlabDepth;
    for (Index top = round_.begin; top < round_.end; top += slab) {
      stop_if_interrupted();
      for (Index at = first; at < end;) {
        const Index place = at % count;
        // Packed along the depth, neighbouring blocks form a single matrix.
        const Index most =
            side.along_depth
                ? std::min({end - at, count - place, side.grid - used[place] % side.grid})
                : 1;
        Index blocks = 1;
        while (blocks < most && used[place + blocks] == used[place] + blocks) ++blocks;
        pack_blocks(side, at / count, {place, place + blocks},
                    {top, std::min(round_.end, top + slab)});
        at += blocks;
      }
    }
  }

  void pack_blocks(const Side& side, Index matrix, Range places, Range depth) const {
    const Index group = side.lines.used[places.begin] / side.grid;
    const Index first = side.lines.used[places.begin] % side.grid * side.block;
    const Index width = places.size() * side.width;
    for (Index line = 0; line < places.size() * side.block && first + line < side.length;
         line += width) {
      const Index lines = std::min(width, side.length - first - line);
      const MatrixRef to = packed(side, matrix, places.begin)
                               .shifted(line * pitch_)
                               .at(depth.begin - round_.begin, 0);
      // A summed batch lies end to end along the depth.
      for (Index at = depth.begin; at < depth.end;) {
        const Index item = at / inner_units_;
        const Index stop = std::min(depth.end, (item + 1) * inner_units_);
        const Index top = (at - item * inner_units_) * steps_per_unit_;
        const ConstMatrixRef from =
            side.source.at(call_.batch, call_.sum_batch ? item : first_matrix_ + matrix, group);
        packer_of(plan_.kernel_.arithmetic, plan_.primitives_)(
            from.at(top, first + line), to.at(at - depth.begin, 0),
            std::min(call_.size - top, (stop - at) * steps_per_unit_), lines);
        at = stop;
      }
      if (lines < width) plan_.writer_.clear(to.at(0, lines), {depth.size(), width - lines});
    }
  }

  // Where the kernels read a group's lines over some of the depth. Strides are in bytes.
  struct Reader {
    const std::byte* first;
    // The place of each of the group's blocks in the packed copy; null if the operand is not
    // packed.
    const std::int32_t* places;
    Index block_stride;
    Index line_stride;
    Index depth_stride;

    [[nodiscard]] const std::byte* operator[](Index block) const {
      return first + (places == nullptr ? block : places[block]) * block_stride;
    }
  };

  [[nodiscard]] Reader reader(const Side& side, const Item& item) const {
    if (!side.is_packed) {
      const ConstMatrixRef corner =
          side.source.at(call_.batch, first_matrix_ + item.matrix, item.group)
              .at(item.depth.begin * steps_per_unit_, 0);
      const Index stride = corner.col_stride * size_of(corner.dtype);
      return {corner.data, nullptr, side.block * stride, stride, unit_};
    }
    const MatrixRef corner = packed(side, item.matrix, 0).at(item.depth.begin - round_.begin, 0);
    // A block of several whole vectors is packed in strips one vector wide, each a round long.
    const Index line_stride = side.width < side.block ? pitch_ : corner.col_stride;
    return {corner.data, &side.lines.places[item.group * side.grid], side.block * pitch_ * unit_,
            line_stride * unit_, corner.row_stride * unit_};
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
    for (Index number = rows.begin; number < rows.end; ++number) {
      // The check may read a clock, which is too slow for each of the dot kernel's short rows.
      if (!plan_.kernel_.dots || number % 8 == 0) stop_if_interrupted();
      const Row& row = plan_.rows_[number];
      const std::int32_t group = row.block_row / static_cast<std::int32_t>(form_.grid.rows);
      const Index block_row = row.block_row - group * form_.grid.rows;
      const Item item{worker, task, matrix, group, block_row * form_.block.rows, depth};
      const Range computed =
          depth.size() > 0 ? row.computed : Range{row.blocks.end, row.blocks.end};
      if (computed != row.blocks) {
        deliver(item, {row.blocks.begin, computed.begin}, plan_.writer_.zeros(), 0);
        deliver(item, {computed.end, row.blocks.end}, plan_.writer_.zeros(), 0);
      }
      if (computed.size() == 0) continue;
      const Reader lhs = reader(lhs_, item);
      const Reader rhs = reader(rhs_, item);
      // Prefetch the next block row if it is whole and in this group, and otherwise this one again.
      const Index next =
          plan_.rows_[std::min(number + 1, plan_.task_rows_[task].end - 1)].block_row -
          group * form_.grid.rows;
      const bool has_next = next >= 0 && (next + 1) * form_.block.rows <= form_.shape.rows;
      SddmmArgs args{
          .lhs = lhs[block_row],
          .lhs_row_stride = lhs.line_stride,
          .lhs_depth_stride = lhs.depth_stride,
          .rows = static_cast<int>(std::min(form_.block.rows, form_.shape.rows - item.first_row)),
          .depth = depth.size(),
          .rhs = nullptr,
          .rhs_depth_stride = rhs.depth_stride,
          .out = nullptr,
          .out_row_stride = 0,
          .count = 0,
          .later_lhs = lhs[has_next ? next : block_row]};
      for (Index at = computed.begin; at < computed.end; at += plan_.bunch_)
        multiply(item, args, rhs, {at, std::min(computed.end, at + plan_.bunch_)});
    }
    if (streams_) std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  // `blocks` is a range of the plan's sorted blocks, all in the item's row.
  void multiply(const Item& item, SddmmArgs& args, const Reader rhs, Range blocks) const {
    const bool dots = plan_.kernel_.dots;
    const Index width = form_.block.cols;
    const Index strip_width = dots ? 1 : plan_.lanes_;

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
    const Index sums_bytes = sums_stride * unit_;
    const Index sums_step = sums.col_stride * unit_;
    int count = 0;
    // Local copies, which the compiler need not reload after each store to the lists.
    const Index* const numbers = plan_.blocks_.data();
    const Index all_cols = form_.shape.cols;
    for (Index at = blocks.begin; at < blocks.end; ++at) {
      const Index block = numbers[at];
      const std::byte* from = rhs[columns[block]];
      std::byte* to = sums.data + (direct ? block : at - blocks.begin) * sums_bytes;
      const Index cols = std::min(width, all_cols - columns[block] * width);
      for (Index col = 0; col < cols; col += strip_width, ++count) {
        strips[count] = from + col * rhs.line_stride;
        targets[count] = to + col * sums_step;
      }
    }
    args.count = count;
    args.rhs = strips.data();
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
    const Index first_of_task = plan_.task_first_blocks_[item.task];
    const Shape block = form_.block;
    for (Index at = blocks.begin; at < blocks.end;) {
      const auto [to, epilogue] =
          sink == Sink::partial
              ? std::pair(
                    partial(item.matrix, plan_.phases_.first_slot(item.task) + at - first_of_task),
                    EpilogueArgs{})
              : destination(sink, item.matrix, plan_.blocks_[at]);
      // Blocks that are consecutive in both the sums and the output are stored as one tall matrix.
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

  // Stores the sums that were carried, and masks the blocks that no task stored directly.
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
    // Without masks or a triangle, and above the bottom edge, only a row's last block can need
    // masking.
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
  // The depth that a packed line has room for.
  const Index pitch_;
  const Side rhs_;
  const Side lhs_;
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
