// The softmax of a transposed matrix, whose rows are stored as columns. Gathering a row would load
// a cache line for each element. Instead, three passes read the values in storage order, for each
// column's maximum, its total, and the results. A pass writes only what it has just read, so the
// output may be the input.

#include <algorithm>
#include <limits>

#include "cpu/attention/attend.hpp"
#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/runtime/workspace.hpp"
#include "matrix/derived.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {
namespace {

// Blocks of one group. One worker reduces them to a partial result for each column that they span.
struct Part {
  Range blocks;
  // The group's first column. The groups' columns are numbered consecutively, padding included.
  Index origin;
  Range columns;
  Index first_partial = 0;
};

// The cuts depend only on the pattern, so any number of threads gives the same bits.
struct Parts {
  explicit Parts(const Pattern& pattern) {
    for (Index group = 0; group < pattern.num_masks(); ++group) {
      for (Part part : cut_group(pattern, group)) {
        part.first_partial = partials;
        partials += part.columns.size();
        all.push_back(part);
      }
    }
  }

  static std::vector<Part> cut_group(const Pattern& pattern, Index group) {
    constexpr Index kMostParts = 64;
    constexpr Index kLeastElements = Index{1} << 14;
    // With this many elements for each partial, merging the parts is cheap.
    constexpr Index kElementsPerPartial = 4;
    const Shape grid = pattern.grid();
    const Index width = pattern.block().cols;
    const Index first = pattern.indptr()[group * grid.rows];
    const Index blocks = pattern.indptr()[(group + 1) * grid.rows] - first;
    const Index elements = blocks * pattern.block().area();
    const Index origin = group * grid.cols * width;
    const Index count =
        std::min(blocks, std::clamp<Index>(elements / kLeastElements, 1, kMostParts));
    std::vector<Part> parts;
    for (Index i = 0; i < count; ++i) {
      const Range own = even_part({first, first + blocks}, i, count);
      const auto [least, most] =
          std::ranges::minmax(pattern.indices().subspan(own.begin, own.size()));
      parts.push_back({own, origin, {origin + least * width, origin + (most + Index{1}) * width}});
    }
    while (parts.size() > 1 && kElementsPerPartial * span_of(parts) > elements) join_pairs(parts);
    return parts;
  }

  static Index span_of(const std::vector<Part>& parts) {
    Index sum = 0;
    for (const Part& part : parts) sum += part.columns.size();
    return sum;
  }

  static void join_pairs(std::vector<Part>& parts) {
    for (std::size_t i = 0; i < parts.size(); i += 2) {
      const Part a = parts[i];
      const Part b = parts[std::min(i + 1, parts.size() - 1)];
      parts[i / 2] = {
          {a.blocks.begin, b.blocks.end},
          a.origin,
          {std::min(a.columns.begin, b.columns.begin), std::max(a.columns.end, b.columns.end)}};
    }
    parts.resize((parts.size() + 1) / 2);
  }

  std::vector<Part> all;
  Index partials = 0;
};

// Consecutive blocks of one group of one matrix, few enough to stay in the L1 cache.
struct Piece {
  static Index most_blocks(Shape block) { return std::max<Index>(1, 2048 / block.area()); }

  Index matrix;
  Range blocks;
  Index origin;
  // The worker's two buffers, each large enough for a piece.
  std::byte* values;
  std::byte* gradients;
};

template <Index kValue>
using Constant = std::integral_constant<Index, kValue>;

// Makes a narrow block's width a constant, since so short a loop would cost more than its body.
template <Index kWidth = 8, class Body>
void with_width(Index width, const Body& body) {
  if constexpr (kWidth == 0) {
    body(width);
  } else if (width == kWidth) {
    body(Constant<kWidth>());
  } else {
    with_width<kWidth - 1>(width, body);
  }
}

template <class T>
class ColumnSoftmax {
 public:
  ColumnSoftmax(const SoftmaxCall& call, const Primitives& primitives, const Team& team,
                const Context& context)
      : call_(call),
        primitives_(primitives),
        team_(team),
        block_(call.pattern.block()),
        columns_(call.pattern.num_masks() * call.pattern.grid().cols * block_.cols),
        parts_(Derived::of(call.pattern).get<Parts>(Derived::kColumnParts, call.pattern)),
        workspace_(parts(), team.size(), call.batch.product(), context) {}

  void run() const {
    const Index matrices = call_.batch.product();
    for (Index first = 0; first < matrices; first += workspace_.wave()) {
      const Range wave{first, std::min(matrices, first + workspace_.wave())};
      if (call_.gradients) {
        differentiate(wave);
      } else {
        normalise(wave);
      }
    }
  }

 private:
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();
  // Each holds a T for each column. A shift is the maximum or, going backward, the gradients' mean.
  static constexpr SharedPart kShifts = kStaged;
  static constexpr SharedPart kTotals = kCarry;

  [[nodiscard]] WorkspaceLayout parts() const {
    constexpr Index kUnit = sizeof(T);
    WorkspaceLayout parts;
    parts.per_worker[kOperand] = Piece::most_blocks(block_) * block_.area() * kUnit;
    parts.per_worker[kSums] = call_.gradients ? parts.per_worker[kOperand] : 0;
    parts.per_matrix[kPartials] = parts_.partials * Index{sizeof(double)};
    parts.per_matrix[kShifts] = columns_ * kUnit;
    parts.per_matrix[kTotals] = call_.gradients ? 0 : columns_ * kUnit;
    return parts;
  }

  template <class Element = T>
  [[nodiscard]] Element* of_matrix(Index matrix, SharedPart which) const {
    return reinterpret_cast<Element*>(workspace_.of_matrix(matrix % workspace_.wave(), which));
  }

  void normalise(Range wave) const {
    // Starts from the lowest finite number, since −∞ minus itself is NaN. The maximum ignores a NaN
    // score, which reaches the total through its exponential.
    reduce<T>(
        wave, kShifts, std::numeric_limits<T>::lowest(),
        [](T so_far, T score) { return score > so_far ? score : so_far; },
        [&](const Piece& piece) { return load(call_.input, piece, piece.values, kHidden); });
    // If the output has type T, it holds the exponentials for the last pass without rounding them.
    const StridedBatch<std::byte>& out = call_.out;
    const bool keeps = out.first.dtype == kDTypeOf<T>;
    const StridedBatch<const std::byte> kept{out.first.as_const(), out.stride, out.batch_strides};
    reduce<double>(wave, kTotals, 0, std::plus<>(), [&](const Piece& piece) {
      T* weights = exponentials(piece);
      if (keeps) store(piece, piece.values);
      return weights;
    });
    write(wave, [&](const Piece& piece) {
      T* weights = keeps ? load(kept, piece, piece.values, 0) : exponentials(piece);
      const T* totals = of_matrix(piece.matrix, kTotals) + piece.origin;
      // A total is 0 for a column of −∞. Any other is at least 1, the weight of its maximum.
      for_each_element(piece, totals, 0,
                       [&](Index at, T total) { weights[at] /= std::max(total, T{1}); });
      mask(piece, weights, 0);
      return piece.values;
    });
  }

  [[nodiscard]] T* exponentials(const Piece& piece) const {
    T* scores = load(call_.input, piece, piece.values, kHidden);
    const T* maxima = of_matrix(piece.matrix, kShifts) + piece.origin;
    for_each_element(piece, maxima, 0, [&](Index at, T most) { scores[at] -= most; });
    // No score exceeds a running maximum of 0, so absorb_row shifts them no further.
    std::array<T, 3> running{};
    const auto bytes = [&](int which) { return reinterpret_cast<std::byte*>(&running.at(which)); };
    primitives_.softmax.absorb_row({piece.values, size_of(piece), bytes(0), bytes(1), bytes(2)});
    return scores;
  }

  void differentiate(Range wave) const {
    reduce<double>(wave, kShifts, 0, std::plus<>(), [&](const Piece& piece) {
      return weighted(piece, load(*call_.gradients, piece, piece.gradients, 0));
    });
    write(wave, [&](const Piece& piece) {
      T* gradients = load(*call_.gradients, piece, piece.gradients, 0);
      const T* means = of_matrix(piece.matrix, kShifts) + piece.origin;
      for_each_element(piece, means, 0, [&](Index at, T mean) { gradients[at] -= mean; });
      weighted(piece, gradients);
      return piece.gradients;
    });
  }

  // Multiplies each gradient by its weight. A weight of zero gives zero, even times NaN.
  T* weighted(const Piece& piece, T* gradients) const {
    const T* weights = load(call_.input, piece, piece.values, 0);
    for (Index at = 0, count = size_of(piece); at < count; ++at) {
      const T gradient = gradients[at];
      gradients[at] = weights[at] * (weights[at] == 0 ? 0 : gradient);
    }
    return gradients;
  }

  // Reduces each column's terms with `join`, in order. For sums, Partial must be double.
  template <class Partial, class Join, class TermsOf>
  void reduce(Range wave, SharedPart result, Partial start, const Join& join,
              const TermsOf& terms_of) const {
    const auto partials_of = [&](Index matrix, const Part& part) {
      return of_matrix<Partial>(matrix, kPartials) + part.first_partial;
    };
    for_each_part(wave, 1, [&](int worker, Index matrix, const Part& part, Range blocks) {
      Partial* partials = partials_of(matrix, part);
      const Index first = part.columns.begin - part.origin;
      std::fill_n(partials, part.columns.size(), start);
      for_each_piece(worker, matrix, part, blocks, [&](const Piece& piece) {
        const T* terms = terms_of(piece);
        for_each_element(piece, partials, first,
                         [&](Index at, Partial& partial) { partial = join(partial, terms[at]); });
      });
    });
    team_.split(columns_, [&](int /*worker*/, Index begin, Index end) {
      for (Index matrix = wave.begin; matrix < wave.end; ++matrix) {
        T* joined = of_matrix(matrix, result);
        std::fill(joined + begin, joined + end, static_cast<T>(start));
        for (const Part& part : parts_.all) {
          const Partial* partials = partials_of(matrix, part);
          const auto [first, last] = part.columns;
          for (Index col = std::max(begin, first); col < std::min(end, last); ++col) {
            joined[col] = static_cast<T>(join(joined[col], partials[col - first]));
          }
        }
      }
    });
  }

  template <class ResultsOf>
  void write(Range wave, const ResultsOf& results_of) const {
    const Index shares = ceil_div(Index{4} * team_.size(), wave.size() * std::ssize(parts_.all));
    for_each_part(wave, shares, [&](int worker, Index matrix, const Part& part, Range blocks) {
      for_each_piece(worker, matrix, part, blocks,
                     [&](const Piece& piece) { store(piece, results_of(piece)); });
    });
  }

  // Calls body(worker, matrix, part, blocks) on the team, for each of a part's shares.
  template <class Body>
  void for_each_part(Range wave, Index shares, const Body& body) const {
    const Index per_matrix = std::ssize(parts_.all) * shares;
    const auto queue = WorkQueue::of(wave.size() * per_matrix, workspace_.queue(0), team_.size());
    team_.run([&](int worker) {
      queue.drain(worker, [&](Index item) {
        const Part& part = parts_.all[item % per_matrix / shares];
        body(worker, wave.begin + item / per_matrix, part,
             even_part(part.blocks, item % shares, shares));
      });
    });
  }

  template <class Body>
  void for_each_piece(int worker, Index matrix, const Part& part, Range blocks,
                      const Body& body) const {
    const Index step = Piece::most_blocks(block_);
    for (Index first = blocks.begin; first < blocks.end; first += step) {
      stop_if_interrupted();
      body(Piece{matrix,
                 {first, std::min(blocks.end, first + step)},
                 part.origin,
                 workspace_.of_worker(worker, kOperand),
                 workspace_.of_worker(worker, kSums)});
    }
  }

  [[nodiscard]] Index size_of(const Piece& piece) const {
    return piece.blocks.size() * block_.area();
  }

  // Calls body(an element's index in the piece, its column's entry). `entries` starts at column
  // `first` of the group.
  template <class Entry, class Body>
  void for_each_element(const Piece& piece, Entry* entries, Index first, const Body& body) const {
    // Enough cache misses in flight to hide their latency.
    constexpr Index kBlocksAhead = 48;
    const std::int32_t* columns = call_.pattern.indices().data() + piece.blocks.begin;
    const Index count = piece.blocks.size();
    const auto walk = [&](auto height, auto width) {
      for (Index i = 0, at = 0; i < count; ++i) {
        __builtin_prefetch(entries +
                           (columns[std::min(i + kBlocksAhead, count - 1)] * width - first));
        Entry* __restrict own = entries + (columns[i] * width - first);
        for (Index row = 0; row < height; ++row, at += width) {
          for (Index col = 0; col < width; ++col) body(at + col, own[col]);
        }
      }
    };
    if (block_.area() == 1) return walk(Constant<1>(), Constant<1>());
    with_width(block_.cols, [&](auto width) { walk(block_.rows, width); });
  }

  // Calls body(some of the piece's stored elements, their place in `buffer`, their extent).
  template <class Byte, class Body>
  void for_each_run(const StridedBatch<Byte>& values, const Piece& piece, std::byte* buffer,
                    const Body& body) const {
    const BasicMatrixRef<Byte> first = values.at(call_.batch, piece.matrix, piece.blocks.begin);
    const MatrixRef flat{buffer, kDTypeOf<T>, block_.area(), 1};
    if (values.stride == block_.area() && (block_.rows == 1 || first.row_stride == block_.cols) &&
        (block_.cols == 1 || first.col_stride == 1)) {
      return body(BasicMatrixRef<Byte>{first.data, first.dtype, 0, 1}, flat,
                  Shape{1, size_of(piece)});
    }
    for (Index row = 0; row < block_.rows; ++row) {
      body(
          BasicMatrixRef<Byte>{first.at(row, 0).data, first.dtype, values.stride, first.col_stride},
          flat.at(0, row * block_.cols), Shape{piece.blocks.size(), block_.cols});
    }
  }

  T* load(const StridedBatch<const std::byte>& values, const Piece& piece, std::byte* buffer,
          T absent) const {
    for_each_run(values, piece, buffer,
                 [&](const ConstMatrixRef& stored, const MatrixRef& flat, Shape extent) {
                   primitives_.copy(stored, flat, extent.rows, extent.cols);
                 });
    T* elements = reinterpret_cast<T*>(buffer);
    mask(piece, elements, absent);
    return elements;
  }

  void store(const Piece& piece, std::byte* buffer) const {
    for_each_run(call_.out, piece, buffer,
                 [&](const MatrixRef& stored, const MatrixRef& flat, Shape extent) {
                   primitives_.copy(flat.as_const(), stored, extent.rows, extent.cols);
                 });
  }

  // Writes `absent` over absent elements, padding, and whatever lies outside the kept triangle. The
  // matrix is transposed, so its lower triangle is the upper one in storage.
  void mask(const Piece& piece, T* elements, T absent) const {
    const Pattern& pattern = call_.pattern;
    const Masks masks = Masks::of(pattern);
    const EpilogueWriter writer(primitives_, kDTypeOf<T>);
    const MatrixRef flat{reinterpret_cast<std::byte*>(elements), kDTypeOf<T>, block_.area(), 1};
    for (Index i = 0; !masks.empty() && i < piece.blocks.size(); ++i)
      writer.fill_absent(masks[piece.blocks.begin + i], 0, flat.at(i, 0), {1, block_.area()},
                         absent);
    const Shape shape = pattern.shape();
    const Keep keep = call_.keep;
    if (keep == Keep::all && shape.rows % block_.rows == 0 && shape.cols % block_.cols == 0) return;
    const auto indices = pattern.indices();
    const auto starts = pattern.indptr();
    const auto [height, width] = block_;
    Index block_row = std::ranges::upper_bound(starts, piece.blocks.begin) - starts.begin() - 1;
    const Index group_start = block_row - block_row % pattern.grid().rows;
    for (Index number = piece.blocks.begin; number < piece.blocks.end; ++number) {
      while (starts[block_row + 1] <= number) ++block_row;
      const Index top = (block_row - group_start) * height;
      const Index left = indices[number] * width;
      for (Index row = top; row < top + height; ++row, elements += width) {
        const Index begin = keep == Keep::lower ? row : 0;
        const Index end = row >= shape.rows
                              ? 0
                              : std::min(shape.cols, keep == Keep::upper ? row + 1 : shape.cols);
        if (begin <= left && left + width <= end) continue;
        std::fill(elements, elements + std::clamp<Index>(begin - left, 0, width), absent);
        std::fill(elements + std::clamp<Index>(end - left, 0, width), elements + width, absent);
      }
    }
  }

  const SoftmaxCall& call_;
  const Primitives& primitives_;
  const Team& team_;
  Shape block_;
  Index columns_;
  const Parts& parts_;
  Workspace workspace_;
};

}  // namespace

void run_column_softmax(const SoftmaxCall& call, const Primitives& primitives, const Team& team,
                        const Context& context) {
  if (call.input.first.dtype == DType::float64)
    return ColumnSoftmax<double>(call, primitives, team, context).run();
  ColumnSoftmax<float>(call, primitives, team, context).run();
}

}  // namespace tilemul::cpu
