#pragma once

#include "cpu/kernel.hpp"
#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::kernels {
namespace {

/// Prefetches the cache lines of a PrefetchHint, in equal shares over `turns` calls of take_turn.
///
/// A request holds one of the L1 cache's few buffers until its line arrives, and the multiplication
/// needs those buffers too. So the requests alternate between several runs of rows, each in its own
/// pages. The L2 cache's prefetcher then runs ahead in every run, and most requests finish early.
class Prefetcher {
 public:
  Prefetcher(const PrefetchHint& rows, Index turns) {
    if (rows.rows == 0) return;
    constexpr Index kStreams = 8;
    constexpr Index kPage = 4096;
    const Index apart = rows.stride < 0 ? -rows.stride : rows.stride;
    Index run = (rows.rows + kStreams - 1) / kStreams;
    if (apart > 0 && run * apart < kPage) run = smaller(rows.rows, (kPage + apart - 1) / apart);
    const auto first = reinterpret_cast<std::uintptr_t>(rows.first);
    // The last run may reach past the last row, which is harmless for a prefetch.
    streams_ = streams_left_ = (rows.rows + run - 1) / run;
    step_ = run * rows.stride;
    lines_ = lines_left_ = (rows.length + kCacheLine - 1) / kCacheLine;
    to_next_row_ = rows.stride - lines_ * kCacheLine;
    rows_left_ = run;
    next_ = first;
    share_ = (streams_ * run * lines_ * kWhole + turns - 1) / turns;
  }

  [[gnu::always_inline]] void take_turn() {
    for (owed_ += share_; owed_ > 0; owed_ -= kWhole) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the array
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
      next_ += step_;
      if (--streams_left_ == 0) [[unlikely]]
        advance();
    }
  }

 private:
  // Shares are counted in fractions of a line.
  static constexpr Index kWhole = 64;

  [[gnu::always_inline]] void advance() {
    streams_left_ = streams_;
    next_ += kCacheLine - streams_ * step_;
    if (--lines_left_ > 0) return;
    lines_left_ = lines_;
    next_ += to_next_row_;
    if (--rows_left_ == 0) share_ = owed_ = 0;
  }

  std::uintptr_t next_ = 0;
  Index step_ = 0;
  Index streams_left_ = 0;
  Index share_ = 0;
  Index owed_ = 0;
  Index streams_ = 0;
  Index lines_ = 0;
  Index lines_left_ = 0;
  Index to_next_row_ = 0;
  Index rows_left_ = 0;
};

}  // namespace
}  // namespace tilemul::cpu::kernels
