#include "plan/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "matrix/support.hpp"

namespace tilemul {
namespace {
Index knob(const char* n, Index d) {
  const char* v = std::getenv(n);
  return v ? std::atol(v) : d;
}
}  // namespace

Tiling choose_tiling(const Frame& frame, const Target& target, Index width, Index parts) {
  const Index lanes = target.vector_bytes / size_of(sum_type(frame.dtype));
  Tiling t;
  t.vector_path = width <= knob("VP", 1);
  t.pairs = !t.vector_path && frame.dtype == DType::bfloat16 && target.isa == Isa::avx512bf16 &&
            frame.block.cols % 2 == 0;
  t.vectors =
      std::clamp<Index>(ceil_div(width, lanes), 1, knob("NV", frame.block.rows <= 2 ? 8 : 4));
  t.packs = !t.vector_path && knob("PACK", 1);
  const Index line_bytes = frame.block.cols * t.vectors * target.vector_bytes / (t.pairs ? 2 : 1);
  t.chunk_lines =
      t.packs
          ? std::max<Index>(1, knob("CH", frame.block.area() == 1 ? 32 : 1024) * 1024 / line_bytes)
          : kMaxSide;
  t.resident_lines = std::max<Index>(t.chunk_lines, (Index{4} << 20) / line_bytes);
  const Index out_bytes = frame.block.rows * (t.vector_path ? 8 : t.vectors * target.vector_bytes);
  t.chunked_band_lines = std::max<Index>(1, knob("CB", 256) * 1024 / out_bytes);
  t.band_lines = std::max<Index>(1, knob("BA", 8) * 1024 / out_bytes);
  t.cycles = double(frame.num_blocks * frame.block.area()) * ceil_div(width, lanes) / 2 / parts +
             (t.packs ? 1000 : 0) * double(width) * knob("PC", 1);
  t.line_cost = 2;
  return t;
}

SampledTiling choose_sampled_tiling(const Frame& frame, const Target& target, Index inner) {
  return {knob("DOTS", frame.block.cols < 8) != 0,
          frame.dtype == DType::bfloat16 && target.isa == Isa::avx512bf16,
          double(frame.num_blocks * frame.block.area()) * inner / 32};
}

int useful_threads(double cycles, const Target& target) {
  return static_cast<int>(
      std::clamp(cycles / knob("UT", 8000), 1.0, static_cast<double>(target.tiles)));
}

}  // namespace tilemul
