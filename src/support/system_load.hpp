#pragma once

// What Linux says of the processors that this process may use. Other systems say nothing.

#include <filesystem>
#include <optional>

namespace tilemul {

/// Whether other threads already want every processor of the machine. It allocates nothing.
bool is_overloaded();

/// The tightest CPU quota of the process's cgroup and those above it, rounded up to whole
/// processors. `root` holds proc and sys.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace tilemul
