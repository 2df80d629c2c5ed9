#pragma once

namespace tilemul {

/// Sets a function that long calls on the CPU run now and then, on the calling thread and with no
/// lock held. If `check` throws, the call ends with that exception and leaks nothing, but an output
/// may be partly written. The process has one such function, and null removes it.
void set_interrupt_check(void (*check)());

}  // namespace tilemul
