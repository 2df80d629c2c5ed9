#include "support/progress.hpp"

#include <atomic>

#include "tilemul/interrupt.hpp"

namespace tilemul {
namespace {

// This many steps take from a tenth of a millisecond to some tens of milliseconds.
constexpr Index kStepsBetweenChecks = 1 << 16;

std::atomic<void (*)()> interrupt_check{nullptr};

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void note_progress(Index steps) {
  thread_local Index unchecked = 0;
  unchecked += steps + 1;
  if (unchecked < kStepsBetweenChecks) return;
  unchecked = 0;
  check_for_interrupt();
}

void check_for_interrupt() {
  if (const auto check = interrupt_check.load()) check();
}

}  // namespace tilemul
