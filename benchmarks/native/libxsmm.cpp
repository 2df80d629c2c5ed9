// LIBXSMM has kernels and no sparse product, so this adds what a careful user would: packed panels,
// threads, a batch-reduce GEMM for each block row, and a timed choice among the ways to do that.

#include <libxsmm.h>
#include <omp.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>
#include <tilemul/array.hpp>
#include <vector>

#include "contender.hpp"

namespace {

using tilemul::Array;
using tilemul::DType;
using tilemul::Index;
using Offset = unsigned long long;

struct Way {
  int width;
  /// For x·Wᵀ: lanes along the block's rows, which spares both transpositions.
  bool along_block;
  /// How many threads share a panel, each with its own copy and its own block rows.
  int sharers;
};

// Sums that are transposed on their way out are collected for this many rows.
constexpr int kBandRows = 64;

// A panel's rows are short, and a call of memcpy for each would cost more than the copy.
void copy_rows(float* to, Index to_stride, const float* from, Index from_stride, Index rows,
               Index cols) {
  constexpr Index kLanes = 16;
  constexpr Index kRowsAhead = 16;
  for (Index i = 0; i < rows; ++i, to += to_stride, from += from_stride) {
    Index j = 0;
    for (; j + kLanes <= cols; j += kLanes) {
      __builtin_prefetch(from + j + std::min(kRowsAhead, rows - 1 - i) * from_stride);
      std::memcpy(to + j, from + j, kLanes * sizeof(float));
    }
    for (; j < cols; ++j) to[j] = from[j];
  }
}

class Driver {
 public:
  Driver(const Operands& o, Way way)
      : o_(o),
        way_(way),
        lines_((o.rows + o.block - 1) / o.block),
        area_(Index{o.block} * o.block),
        panel_floats_(Index{(o.cols + o.block - 1) / o.block} * o.block * way.width),
        values_(Array::uninitialized(DType::float32, {o.indptr[lines_], area_})),
        kernel_(dispatch(o.block)),
        edge_kernel_(dispatch(o.rows - (lines_ - 1) * o.block)) {
    const auto* source = static_cast<const float*>(o.values);
    for (Index block = 0; block < o.indptr[lines_]; ++block) {
      float* values = floats(values_) + block * area_;
      for (Index at = 0; at < area_; ++at) {
        values[way.along_block ? at % o.block * o.block + at / o.block : at] =
            source[block * area_ + at];
      }
      value_offsets_.push_back(block * area_ * sizeof(float));
      panel_offsets_.push_back(Index{o.indices[block]} * o.block * way.width * sizeof(float));
    }
    for (int thread = 0; thread < o.threads; ++thread) {
      scratch_.push_back(
          Array::zeros(DType::float32, {panel_floats_ + Index{band_lines()} * o.block * way.width}));
    }
  }

  [[nodiscard]] bool has_kernels() const { return kernel_ != nullptr && edge_kernel_ != nullptr; }

  void run() const {
    const int tasks = o_.size / way_.width * way_.sharers;
#pragma omp parallel for num_threads(o_.threads) schedule(static) default(none) shared(tasks)
    for (int task = 0; task < tasks; ++task) {
      const int part = task % way_.sharers;
      multiply(Index{task / way_.sharers} * way_.width, line_of_part(part), line_of_part(part + 1),
               floats(scratch_[omp_get_thread_num()]));
    }
  }

 private:
  static float* floats(const Array& array) { return static_cast<float*>(array.view().data); }
  [[nodiscard]] bool transposes() const { return o_.dense_first != 0 && !way_.along_block; }
  [[nodiscard]] int band_lines() const { return std::max(1, kBandRows / o_.block); }

  [[nodiscard]] int line_of_part(int part) const {
    if (part == way_.sharers) return lines_;
    const Index blocks = Index{o_.indptr[lines_]} * part / way_.sharers;
    return static_cast<int>(std::lower_bound(o_.indptr, o_.indptr + lines_, blocks) - o_.indptr);
  }

  // LIBXSMM's matrices are column-major, and its lanes run along m.
  [[nodiscard]] libxsmm_smmfunction_reducebatch_offs dispatch(int rows) const {
    const float one = 1;
    const float zero = 0;
    const int lda = way_.along_block ? o_.block : way_.width;
    const int ldc = way_.along_block ? o_.rows : transposes() ? way_.width : o_.size;
    return libxsmm_smmdispatch_reducebatch_offs(way_.along_block ? rows : way_.width,
                                                way_.along_block ? way_.width : rows, o_.block, &lda,
                                                &o_.block, &ldc, &one, &zero, nullptr, nullptr);
  }

  void pack(Index first, float* panel) const {
    const auto* x = static_cast<const float*>(o_.x);
    if (way_.along_block) {
      for (Index col = 0; col < o_.cols; col += o_.block) {
        copy_rows(panel + col * way_.width, o_.block, x + first * o_.cols + col, o_.cols, way_.width,
                  std::min<Index>(o_.block, o_.cols - col));
      }
    } else if (transposes()) {
      libxsmm_otrans(panel, x + first * o_.cols, sizeof(float), o_.cols, way_.width, o_.cols,
                     way_.width);
    } else {
      copy_rows(panel, way_.width, x + first, o_.size, o_.cols, way_.width);
    }
  }

  void multiply_line(int line, const float* panel, float* sums) const {
    const Offset count = o_.indptr[line + 1] - o_.indptr[line];
    const Offset* of_values = value_offsets_.data() + o_.indptr[line];
    const Offset* of_panel = panel_offsets_.data() + o_.indptr[line];
    const auto kernel = line + 1 < lines_ ? kernel_ : edge_kernel_;
    if (count == 0) {
      const Index rows = std::min(o_.block, o_.rows - line * o_.block);
      const Index stride = way_.along_block ? o_.rows : transposes() ? way_.width : o_.size;
      for (Index i = 0; i < (way_.along_block ? way_.width : rows); ++i)
        std::fill_n(sums + i * stride, way_.along_block ? rows : way_.width, 0.0F);
    } else if (way_.along_block) {
      kernel(floats(values_), panel, sums, &count, of_values, of_panel);
    } else {
      kernel(panel, floats(values_), sums, &count, of_panel, of_values);
    }
  }

  void multiply(Index first, int first_line, int end_line, float* panel) const {
    pack(first, panel);
    auto* out = static_cast<float*>(o_.out);
    float* band = panel + panel_floats_;
    for (int top = first_line; top < end_line; top += band_lines()) {
      const int bottom = std::min(end_line, top + band_lines());
      for (int line = top; line < bottom; ++line) {
        const Index row = Index{line} * o_.block;
        multiply_line(line, panel,
                      way_.along_block ? out + first * o_.rows + row
                      : transposes()   ? band + Index{line - top} * o_.block * way_.width
                                       : out + row * o_.size + first);
      }
      if (!transposes()) continue;
      libxsmm_otrans(out + first * o_.rows + Index{top} * o_.block, band, sizeof(float), way_.width,
                     std::min(o_.rows, bottom * o_.block) - top * o_.block, way_.width, o_.rows);
    }
  }

  Operands o_;
  Way way_;
  int lines_;
  Index area_;
  Index panel_floats_;
  Array values_;
  libxsmm_smmfunction_reducebatch_offs kernel_;
  libxsmm_smmfunction_reducebatch_offs edge_kernel_;
  std::vector<Offset> value_offsets_;
  std::vector<Offset> panel_offsets_;
  std::vector<Array> scratch_;
};

std::vector<std::shared_ptr<Driver>> drivers_for(const Operands& o) {
  std::vector<std::shared_ptr<Driver>> drivers;
  for (const int width : {8, 16, 32, 64, 128}) {
    for (const bool along_block : {false, true}) {
      if (o.size % width != 0 || (along_block && (o.dense_first == 0 || o.block < 8))) continue;
      const int sharers = std::max(1, o.threads * width / o.size);
      auto driver = std::make_shared<Driver>(o, Way{width, along_block, sharers});
      if (driver->has_kernels()) drivers.push_back(std::move(driver));
    }
  }
  return drivers;
}

}  // namespace

Product* make_libxsmm(const Operands* operands) {
  if (static_cast<DType>(operands->dtype) != DType::float32) return nullptr;
  constexpr int kTurns = 5;
  std::shared_ptr<Driver> fastest;
  double least = std::numeric_limits<double>::infinity();
  const auto drivers = drivers_for(*operands);
  for (int turn = 0; turn < kTurns; ++turn) {
    for (const auto& driver : drivers) {
      driver->run();
      const double start = omp_get_wtime();
      driver->run();
      if (const double seconds = omp_get_wtime() - start; seconds < least) {
        least = seconds;
        fastest = driver;
      }
    }
  }
  return fastest ? new Product([fastest] { fastest->run(); }) : nullptr;
}
