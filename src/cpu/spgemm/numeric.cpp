// A block row of the result is computed in *windows*: runs of blocks whose sums fit a cache, and
// whose columns fit the table that maps a column to its *slot* among the sums. Most rows are one
// window. Windows do not change the order of any sum.

#include <utility>

#include "cpu/model/machine.hpp"
#include "cpu/spgemm/kernels/args.hpp"
#include "cpu/spgemm/spgemm.hpp"
#include "matrix/scalar.hpp"
#include "matrix/values.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {
namespace {

// Half of the smallest L2 cache; B's blocks stream through the rest.
constexpr Index kSumsBytes = Index{128} << 10;
// A table of slots may always be as large as the sums. For a large result, the threads' tables may
// together take a quarter of the result's size.
constexpr Index kShortestTable = kSumsBytes / sizeof(std::int32_t);
constexpr Index kResultOverTables = 4;

/// One thread's part of the numeric phase.
template <class T>
class RowMultiplier {
 public:
  RowMultiplier(const SpgemmProblem& problem, const Pattern& result, const Primitives& primitives,
                Index longest_table)
      : problem_(problem),
        primitives_(primitives),
        a_(problem.a_rows()),
        b_(problem.b_rows()),
        result_(result),
        args_{.runs = nullptr,
              .count = 0,
              .b_values = nullptr,
              .b_indices = b_.indices,
              .slots = nullptr,
              .origin = 0,
              .sums = nullptr,
              .rows = static_cast<int>(problem.block().rows),
              .depth = static_cast<int>(problem.a().block().cols),
              .cols = static_cast<int>(problem.block().cols),
              .is_complex = ComplexElement<T>},
        is_scalar_(args_.rows * args_.depth * args_.cols == 1 && !problem.has_masks()),
        has_fill_(problem.has_masks() || has_padding(result)),
        width_(is_scalar_ ? 1 : sums_width(args_, primitives.vector_bytes / sizeof(T))),
        most_blocks_(std::max<Index>(kSumsBytes / (args_.rows * width_ * sizeof(T)), 1)),
        longest_table_(longest_table),
        shape_(result.shape()),
        grid_rows_(result.grid().rows) {}

  void run(Range rows, const T* a_values, const T* b_values, const MatrixRef& out) {
    a_values_ = a_values;
    b_values_ = b_values;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Range all = result_.blocks(row);
      for (Range window{all.begin, all.begin}; window.end < all.end;) {
        window = next_window({window.end, all.end});
        const MatrixRef to = out.at(window.begin * args_.rows, 0);
        if (is_scalar_) {
          multiply_elements(row, window, window == all, to);
        } else {
          multiply_blocks(row, window, to);
        }
      }
    }
  }

 private:
  [[nodiscard]] Range next_window(Range rest) const {
    const std::int32_t* first = result_.indices + rest.begin;
    const std::int32_t* last = first + std::min(rest.size(), most_blocks_);
    if (last[-1] - *first >= longest_table_)
      last = std::lower_bound(first, last, *first + longest_table_);
    return {rest.begin, last - result_.indices};
  }

  // Gives the window's blocks their slots, from 1 on, and returns their columns.
  Range open(Range window) {
    const std::int32_t* indices = result_.indices;
    const Range columns{indices[window.begin], indices[window.end - 1] + 1};
    if (std::ssize(slots_) < columns.size()) slots_.resize(columns.size());
    std::int32_t* slots = slots_.data();
    for (Index number = window.begin; number < window.end; ++number)
      slots[indices[number] - columns.begin] = static_cast<std::int32_t>(number - window.begin + 1);
    return columns;
  }

  T* room_for(Index count) {
    if (!sums_ || sums_->view().shape[0] < count)
      sums_ = Array::uninitialized(kDTypeOf<T>, {count + count / 4});
    return sums_->template data<T>();
  }

  [[nodiscard]] ConstMatrixRef as_rows(const T* sums) const {
    return {reinterpret_cast<const std::byte*>(sums), kDTypeOf<T>, width_, 1};
  }

  // Single elements need no slots. They are summed in a dense row, which is left zero afterwards.
  void multiply_elements(Index row, Range window, bool is_whole_row, const MatrixRef& to) {
    const std::int32_t* const own = result_.indices + window.begin;
    const Range columns{own[0], own[window.size() - 1] + 1};
    if (std::ssize(dense_) < columns.size()) dense_.resize(columns.size());
    T* const dense = dense_.data();
    const auto [a_row, b_first] = problem_.sources(row);
    if (columns.size() > kScatteredSpan)
      problem_.prefetch(a_.columns(a_row), b_first, b_values_, sizeof(T));
    for (Index at = a_.indptr[a_row]; at < a_.indptr[a_row + 1]; ++at) {
      const Index b_row = b_first + a_.indices[at];
      const Range terms =
          is_whole_row ? b_.blocks(b_row) : blocks_within(b_.indptr, b_.indices, b_row, columns);
      const T factor = a_values_[at];
      for (Index term = terms.begin; term < terms.end; ++term)
        dense[b_.indices[term] - columns.begin] += factor * b_values_[term];
    }
    const bool is_direct = to.dtype == kDTypeOf<T>;
    T* const sums = is_direct ? reinterpret_cast<T*>(to.data) : room_for(window.size());
    for (Index at = 0; at < window.size(); ++at)
      sums[at] = std::exchange(dense[own[at] - columns.begin], T{});
    if (!is_direct) primitives_.copy(as_rows(sums), to, 1, window.size());
  }

  // Slot 0 is discarded. It takes pairs whose masks do not meet, and so may have no result block.
  void multiply_blocks(Index row, Range window, const MatrixRef& to) {
    const Range columns = open(window);
    const Index each = args_.rows * width_;
    T* const sums = room_for((window.size() + 1) * each);
    std::fill_n(sums, (window.size() + 1) * each, T{});
    const auto [a_row, b_first] = problem_.sources(row);
    runs_.clear();
    for (Index at = a_.indptr[a_row]; at < a_.indptr[a_row + 1]; ++at) {
      const Range terms = blocks_within(b_.indptr, b_.indices, b_first + a_.indices[at], columns);
      const T* block = a_values_ + at * args_.rows * args_.depth;
      if (terms.size() > 0) runs_.push_back({reinterpret_cast<const std::byte*>(block), terms});
    }
    args_.runs = runs_.data();
    args_.count = std::ssize(runs_);
    args_.b_values = reinterpret_cast<const std::byte*>(b_values_);
    args_.slots = slots_.data();
    args_.origin = columns.begin;
    args_.sums = reinterpret_cast<std::byte*>(sums);
    primitives_.multiply_blocks(args_);
    const Index count = window.size() * each;
    if (has_fill_ && primitives_.may_be_non_finite(as_rows(sums + each), 1, count))
      redo_nans(row, window, sums);
    primitives_.copy(as_rows(sums + each), to, window.size() * args_.rows, args_.cols);
    for (Index number = window.begin; number < window.end; ++number)
      slots_[result_.indices[number] - columns.begin] = 0;
  }

  // An absent element's zero times ∞ is NaN. So each sum that is NaN is recomputed from only the
  // elements that exist.
  void redo_nans(Index row, Range window, T* sums) {
    const Index each = args_.rows * width_;
    is_redone_.assign((window.size() + 1) * each, 0);
    has_nan_.assign(window.size() + 1, 0);
    for (Index at = each; at < std::ssize(is_redone_); ++at) {
      if (!is_nan(sums[at])) continue;
      sums[at] = T{};
      is_redone_[at] = has_nan_[at / each] = 1;
    }
    const Index height = std::min<Index>(args_.rows, shape_.rows - row % grid_rows_ * args_.rows);
    for (const SpgemmRun& run : runs_) {
      const T* a = reinterpret_cast<const T*>(run.a);
      const BlockMask a_mask = a_.masks[(a - a_values_) / (args_.rows * args_.depth)];
      for (Index number = run.b.begin; number < run.b.end; ++number) {
        const Index slot = slots_[b_.indices[number] - args_.origin];
        if (has_nan_[slot] == 0) continue;
        const T* b = b_values_ + number * args_.depth * args_.cols;
        const BlockMask b_mask = b_.masks[number];
        const Index width =
            std::min<Index>(args_.cols, shape_.cols - Index{b_.indices[number]} * args_.cols);
        for (Index i = 0; i < height; ++i) {
          for (Index j = 0; j < width; ++j) {
            const Index at = slot * each + i * width_ + j;
            for (Index k = 0; is_redone_[at] != 0 && k < args_.depth; ++k) {
              if (a_mask.has(i * args_.depth + k) && b_mask.has(k * args_.cols + j))
                sums[at] += a[i * args_.depth + k] * b[k * args_.cols + j];
            }
          }
        }
      }
    }
  }

  const SpgemmProblem& problem_;
  const Primitives& primitives_;
  BlockRows a_;
  BlockRows b_;
  BlockRows result_;
  SpgemmArgs args_;
  bool is_scalar_;
  bool has_fill_;
  Index width_;
  Index most_blocks_;
  Index longest_table_;
  Shape shape_;
  Index grid_rows_;
  const T* a_values_ = nullptr;
  const T* b_values_ = nullptr;
  std::vector<std::int32_t> slots_;
  std::vector<T> dense_;
  std::optional<Array> sums_;
  std::vector<SpgemmRun> runs_;
  std::vector<std::uint8_t> is_redone_;
  std::vector<std::uint8_t> has_nan_;
};

template <class T>
void multiply(const SpgemmProblem& problem, const Pattern& result, const BlockMatrix& a,
              const BlockMatrix& b, const View& values) {
  const Primitives& primitives = primitives_for(Target::cpu().isa, kDTypeOf<T>);
  const Shape block = result.block();
  const Index each = result.num_blocks() * block.area();
  // A step is about one vector of multiply-adds.
  const RowParts parts = problem.parts(2 + block.area() * a.pattern().block().cols / 8);
  const Index table =
      each * size_of(values.dtype) / kResultOverTables / (parts.threads() * Index{sizeof(T)});
  std::vector<std::unique_ptr<RowMultiplier<T>>> multipliers(parts.threads());
  const Dims batch = values.shape.without_last(3);
  for (Index item = 0; item < batch.product(); ++item) {
    const MatrixRef out{static_cast<std::byte*>(values.data), values.dtype, block.cols, 1};
    parts.run([&](Range rows, int thread, Index /*part*/) {
      auto& own = multipliers[thread];
      if (!own) {
        own = std::make_unique<RowMultiplier<T>>(problem, result, primitives,
                                                 std::max(table, kShortestTable));
      }
      own->run(rows, item_values<T>(a, batch, item), item_values<T>(b, batch, item),
               out.shifted(item * each));
    });
  }
}

}  // namespace

Array product_values(const SpgemmProblem& problem, const Pattern& result, const BlockMatrix& a,
                     const BlockMatrix& b, DType dtype) {
  Array values = Array::uninitialized(dtype, values_shape(broadcast_batch(a, b), result));
  if (result.num_blocks() == 0) return values;
  visit_any_dtype(dtype, [&](auto zero) {
    multiply<decltype(widen(zero))>(problem, result, a, b, values.view());
  });
  return values;
}

}  // namespace tilemul::cpu
