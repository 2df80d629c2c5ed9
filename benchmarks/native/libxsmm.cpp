// LIBXSMM has kernels and no sparse product, so this adds what a careful user would: packed panels,
// threads, and a timed choice among panel widths, batch-reduce GEMMs and its packed BCSC kernel.

#include <omp.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <tilemul/array.hpp>
#include <vector>

#include "contender.hpp"

// Last, since it changes macros that the standard headers read.
#include <libxsmm.h>

namespace {

using tilemul::Array;
using tilemul::DType;
using tilemul::Index;
using Offset = unsigned long long;

constexpr libxsmm_datatype kF32 = LIBXSMM_DATATYPE_F32;

struct Way {
  int width;
  /// For x·Wᵀ: whether lanes run along the block's rows, which avoids both transpositions.
  bool along_block;
  /// Whether LIBXSMM's packed BCSC kernel replaces the GEMM for each block row.
  bool uses_bcsc;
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

class Transposition {
 public:
  Transposition(int to_stride, int from_stride, int rows, int cols)
      : kernel_(libxsmm_dispatch_meltw_unary(
            LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_NORMT,
            libxsmm_create_meltw_unary_shape(cols, rows, from_stride, to_stride, kF32, kF32, kF32),
            LIBXSMM_MELTW_FLAG_UNARY_NONE)) {}

  void operator()(float* to, const float* from) const {
    libxsmm_meltw_unary_param call;
    call.in.primary = const_cast<float*>(from);  // NOLINT(*-const-cast)
    call.out.primary = to;
    kernel_(&call);
  }

 private:
  libxsmm_meltwfunction_unary kernel_;
};

class Driver {
 public:
  Driver(const Operands& o, Way way)
      : o_(o),
        way_(way),
        lines_((o.rows + o.block - 1) / o.block),
        area_(Index{o.block} * o.block),
        panel_floats_(Index{(o.cols + o.block - 1) / o.block} * o.block * way.width),
        values_(Array::uninitialized(DType::float32, {o.indptr[lines_], area_})),
        kernel_(way.uses_bcsc ? bcsc() : gemm_for(o.block)),
        edge_kernel_(gemm_for(o.rows - (lines_ - 1) * o.block)) {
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
    if (transposes()) {
      into_panel_.emplace(way.width, o.cols, way.width, o.cols);
      for (int rows = 1; rows <= std::min(o.rows, band_lines() * o.block); ++rows)
        out_of_band_.emplace_back(o.rows, way.width, rows, way.width);
    }
    for (int thread = 0; thread < o.threads; ++thread) {
      scratch_.push_back(Array::zeros(DType::float32,
                                      {panel_floats_ + Index{band_lines()} * o.block * way.width}));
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

  [[nodiscard]] int sums_stride() const {
    return way_.along_block ? o_.rows : transposes() ? way_.width : o_.size;
  }

  // LIBXSMM's matrices are column-major, and its lanes run along m.
  [[nodiscard]] libxsmm_gemmfunction gemm_for(int rows) const {
    const auto shape =
        way_.along_block
            ? libxsmm_create_gemm_shape(rows, way_.width, o_.block, o_.block, o_.block,
                                        sums_stride(), kF32, kF32, kF32, kF32)
            : libxsmm_create_gemm_shape(way_.width, rows, o_.block, way_.width, o_.block,
                                        sums_stride(), kF32, kF32, kF32, kF32);
    return libxsmm_dispatch_brgemm(
        shape, LIBXSMM_GEMM_FLAG_BETA_0, LIBXSMM_GEMM_PREFETCH_NONE,
        libxsmm_create_gemm_batch_reduce_config(LIBXSMM_GEMM_BATCH_REDUCE_OFFSET, 0, 0, 0));
  }

  // The BCSC kernel computes whole block rows, one after another.
  [[nodiscard]] libxsmm_gemmfunction bcsc() const {
    const int depth = (o_.cols + o_.block - 1) / o_.block * o_.block;
    return libxsmm_create_packed_spgemm_bcsc(
        libxsmm_create_gemm_shape(1, 0, depth, depth, 0, band_lines() * o_.block, kF32, kF32, kF32,
                                  kF32),
        LIBXSMM_GEMM_FLAG_BETA_0, LIBXSMM_GEMM_PREFETCH_NONE, {way_.width, o_.block, o_.block});
  }

  void pack(Index first, float* panel) const {
    const auto* x = static_cast<const float*>(o_.x);
    if (way_.along_block) {
      for (Index col = 0; col < o_.cols; col += o_.block) {
        copy_rows(panel + col * way_.width, o_.block, x + first * o_.cols + col, o_.cols,
                  way_.width, std::min<Index>(o_.block, o_.cols - col));
      }
    } else if (into_panel_) {
      (*into_panel_)(panel, x + first * o_.cols);
    } else {
      copy_rows(panel, way_.width, x + first, o_.size, o_.cols, way_.width);
    }
  }

  void multiply_line(int line, float* panel, float* sums) const {
    Offset count = o_.indptr[line + 1] - o_.indptr[line];
    if (count == 0) {
      const Index rows = std::min(o_.block, o_.rows - line * o_.block);
      for (Index i = 0; i < (way_.along_block ? way_.width : rows); ++i)
        std::fill_n(sums + i * sums_stride(), way_.along_block ? rows : way_.width, 0.0F);
      return;
    }
    libxsmm_gemm_param call;
    libxsmm_matrix_arg& of_values = way_.along_block ? call.a : call.b;
    libxsmm_matrix_arg& of_panel = way_.along_block ? call.b : call.a;
    of_values.primary = floats(values_);
    of_values.secondary = value_offsets_.data() + o_.indptr[line];
    of_panel.primary = panel;
    of_panel.secondary = panel_offsets_.data() + o_.indptr[line];
    call.c.primary = sums;
    call.op.tertiary = &count;
    (line + 1 < lines_ ? kernel_ : edge_kernel_)(&call);
  }

  void multiply_band(int top, int bottom, float* panel, float* band) const {
    Offset lines = bottom - top;
    libxsmm_gemm_param call;
    call.a.primary = panel;
    call.b.primary = floats(values_);
    call.b.secondary = o_.indptr + top;
    call.b.tertiary = o_.indices;
    call.b.quaternary = &lines;
    call.c.primary = band;
    kernel_(&call);
  }

  void multiply(Index first, int first_line, int end_line, float* panel) const {
    pack(first, panel);
    auto* out = static_cast<float*>(o_.out);
    float* band = panel + panel_floats_;
    for (int top = first_line; top < end_line; top += band_lines()) {
      const int bottom = std::min(end_line, top + band_lines());
      if (way_.uses_bcsc) multiply_band(top, bottom, panel, band);
      for (int line = top; line < bottom && !way_.uses_bcsc; ++line) {
        const Index row = Index{line} * o_.block;
        multiply_line(line, panel,
                      way_.along_block ? out + first * o_.rows + row
                      : transposes()   ? band + Index{line - top} * o_.block * way_.width
                                       : out + row * o_.size + first);
      }
      const Index row = Index{top} * o_.block;
      const int rows = std::min(o_.rows, bottom * o_.block) - top * o_.block;
      if (transposes()) {
        out_of_band_[rows - 1](out + first * o_.rows + row, band);
      } else if (way_.uses_bcsc) {
        copy_rows(out + row * o_.size + first, o_.size, band, way_.width, rows, way_.width);
      }
    }
  }

  Operands o_;
  Way way_;
  int lines_;
  Index area_;
  Index panel_floats_;
  Array values_;
  libxsmm_gemmfunction kernel_;
  libxsmm_gemmfunction edge_kernel_;
  std::optional<Transposition> into_panel_;
  // One transposition for each height of a band.
  std::vector<Transposition> out_of_band_;
  // Mutable because LIBXSMM takes no pointer to const.
  mutable std::vector<Offset> value_offsets_;
  mutable std::vector<Offset> panel_offsets_;
  std::vector<Array> scratch_;
};

std::vector<std::shared_ptr<Driver>> drivers_for(const Operands& o) {
  std::vector<std::shared_ptr<Driver>> drivers;
  for (const int width : {8, 16, 32, 64, 128}) {
    for (const auto& [along_block, uses_bcsc] :
         {std::pair(false, false), {false, true}, {true, false}}) {
      if (o.size % width != 0 || (along_block ? o.dense_first == 0 || o.block < 8 : width < 16))
        continue;
      // Tries the fewest sharers that leave no thread idle, and the fewest that give every thread
      // the same number of tasks.
      for (const int sharers : std::set{std::max(1, o.threads * width / o.size),
                                        o.threads / std::gcd(o.threads, o.size / width)}) {
        auto driver = std::make_shared<Driver>(o, Way{width, along_block, uses_bcsc, sharers});
        if (driver->has_kernels()) drivers.push_back(std::move(driver));
      }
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
