#pragma once

// What Linux reports about the processors that this process may use. Other systems report little.

#include <filesystem>
#include <optional>

namespace tilemul {

/// Whether the machine has more runnable threads than processors. It allocates nothing.
bool is_overloaded();

/// The tightest CPU quota of the process's cgroup and those above it, rounded up to whole
/// processors. `root` is the folder that holds proc and sys.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// How many processors the calling thread may run on.
int allowed_processors();

/// The processor that runs the calling thread, or -1 if the system does not say.
int current_processor();

/// Moves the calling thread to another of its allowed processors, if it is running on this one.
void leave_processor(int processor);

}  // namespace tilemul
