#include <chrono>
#include <numeric>
#include <vector>

#include "cpu/model/machine.hpp"
#include "matrix/support.hpp"
#include "support/threads.hpp"
#include "tilemul/info.hpp"

namespace tilemul {

double measure_peak_gflops(DType dtype, const Target& target, double seconds) {
  constexpr double kLongestSeconds = 60;
  if (!(seconds > 0 && seconds <= kLongestSeconds)) {
    fail<ArgumentError>("seconds is ", seconds, "; it must be above 0 and at most ",
                        kLongestSeconds);
  }
  cpu::check_target(target);
  if (target.gpu) fail<ArgumentError>("the target is cuda, and only a CPU's peak is measured");
  dtype = real_type(dtype);
  // The kernels that an instruction set adds specially for this type come last in the list.
  const cpu::Arithmetic& arithmetic = cpu::spmm_kernels(target.isa, dtype).back()->arithmetic;
  if (!cpu::is_granted(arithmetic)) return measure_peak_gflops(dtype, target, seconds);
  const double flops_per_lane = 2 * arithmetic.steps;
  // This many rounds take some tens of microseconds, so the clock is read rarely.
  constexpr Index kRounds = 10000;

  const int threads = std::min(target.tiles, available_threads());
  std::vector<double> lanes(threads);
  run_on_threads(threads, [](int /*worker*/) {});
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  run_on_threads(threads, [&](int worker) {
    double done = arithmetic.spin(kRounds);
    while (elapsed() < seconds) done += arithmetic.spin(kRounds);
    lanes[worker] = done;
  });
  return std::accumulate(lanes.begin(), lanes.end(), 0.0) * flops_per_lane / elapsed() * 1e-9;
}

}  // namespace tilemul
