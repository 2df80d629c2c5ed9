#pragma once

namespace tilemul {

/// Long calls on the CPU call `check` now and then, on the thread that called them and with no lock
/// held. What it throws ends the call, and leaks nothing; an output may be partly written. There is
/// one check for the process; null removes it.
void set_interrupt_check(void (*check)());

}  // namespace tilemul
