#pragma once

namespace tilemul {

/// Planning, partitioning, reports and conversions call `check` now and then, on the thread that
/// called them and with no lock held. What it throws ends the call, and leaves nothing behind.
/// Products are not interrupted. There is one check for the process; null removes it.
void set_interrupt_check(void (*check)());

}  // namespace tilemul
