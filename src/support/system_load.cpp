#include "support/system_load.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>
#include <thread>

#include "tilemul/types.hpp"

namespace tilemul {
namespace {

constexpr Index kUnlimited = std::numeric_limits<int>::max();

// cgroup v2 has the quota and the period in one file, and writes "max" for no quota. cgroup v1 has
// two files, and writes -1.
Index quota_in(const std::filesystem::path& folder) {
  Index quota = 0;
  Index period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : kUnlimited;
}

}  // namespace

bool is_overloaded() {
  // The file reads like "0.20 0.18 0.12 3/80 11206". The 3 counts runnable threads, this one too.
  std::array<char, 128> buffer{};
  const int file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const auto length = ::read(file, buffer.data(), buffer.size());
  close(file);
  std::string_view text(buffer.data(), std::max<Index>(length, 0));
  text = text.substr(0, text.find('/'));
  text.remove_prefix(text.rfind(' ') + 1);
  Index runnable = 0;
  std::from_chars(text.data(), text.data() + text.size(), runnable);
  static const Index processors = sysconf(_SC_NPROCESSORS_ONLN);
  return runnable > processors;
}

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  Index least = kUnlimited;
  // Each line is "number:controllers:path". With cgroup v2, the controllers are empty.
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // In a container the path may be the host's, while the container's own group is at the top.
    std::filesystem::path folder = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    least = std::min(least, quota_in(folder));
    for (const auto& part : std::filesystem::path(path).relative_path())
      least = std::min(least, quota_in(folder /= part));
  }
  return least == kUnlimited ? std::nullopt : std::optional(static_cast<int>(least));
}

int allowed_processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

#ifdef __linux__

int current_processor() { return sched_getcpu(); }

void leave_processor(int processor) {
  cpu_set_t allowed;
  if (sched_getcpu() != processor || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(processor, &others);
  // The first call moves the thread, and the second leaves the scheduler free again.
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

int current_processor() { return -1; }
void leave_processor(int /*processor*/) {}

#endif

}  // namespace tilemul
