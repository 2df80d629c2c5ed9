// How runs adapt to a busy machine and to a CPU quota. The clock and the system's files are mocks.

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>

#include "support/crowding.hpp"
#include "support/system_load.hpp"

namespace tilemul::test {
namespace {

using namespace std::chrono_literals;
using Duration = Crowding::Duration;

constexpr Duration kAlone = 10us;
constexpr Duration kTogether = 6us;
constexpr Duration kStall = 4ms;

// The time for so many jobs, where team number i takes team_time(i).
template <class TeamTime>
Duration time_of(int jobs, Crowding& crowding, Crowding::Clock::time_point& now,
                 const TeamTime& team_time) {
  const auto start = now;
  for (int job = 0, teams = 0; job < jobs; ++job) {
    const bool has_team = crowding.allows_team(now);
    const Duration taken = has_team ? team_time(teams++) : kAlone;
    now += taken;
    if (has_team) crowding.record(now, kAlone - taken);
  }
  return now - start;
}

constexpr int kJobs = 200'000;
constexpr Crowding::Clock::time_point kStart{1h};

TEST(Crowding, CostsLittleWhereTeamsStallAndEndsWithTheLoad) {
  for (const int period : {1, 10, 100}) {
    Crowding crowding([] { return false; });
    auto now = kStart;
    const auto stalling = [&](int team) { return team % period == 0 ? kStall : kTogether; };
    EXPECT_LT(time_of(kJobs, crowding, now, stalling), kJobs * kAlone * 1.05);
    now += 500ms;
    EXPECT_EQ(time_of(kJobs, crowding, now, [](int) { return kTogether; }), kJobs * kTogether);
  }
}

TEST(Crowding, KeepsTheTeamThroughRareHiccups) {
  Crowding crowding([] { return false; });
  auto now = kStart;
  const auto rarely = [](int team) { return team % 50'000 == 0 ? 2 * kStall : kTogether; };
  EXPECT_LT(time_of(kJobs, crowding, now, rarely), kJobs * kTogether * 1.02 + 8 * kStall);
}

TEST(Crowding, TriesNoTeamOnAMachineThatIsKnownToBeFull) {
  Crowding crowding([] { return true; });
  auto now = kStart;
  EXPECT_EQ(time_of(kJobs, crowding, now, [](int) { return kStall; }), kJobs * kAlone);
}

std::optional<int> quota_with(const std::string& groups,
                              const std::map<std::string, std::string>& files) {
  const auto root = std::filesystem::path(testing::TempDir()) / ("root" + std::to_string(getpid()));
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
  const std::optional<int> quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsTheTightestOnThePathInEitherVersion) {
  EXPECT_EQ(quota_with("0::/", {}), std::nullopt);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "50000 100000"}}), 1);
  EXPECT_EQ(quota_with("0::/a/b", {{"a/cpu.max", "250000 100000"},
                                   {"a/b/cpu.max", "800000 100000"},
                                   {"c/cpu.max", "100000 100000"}}),
            3);
  const std::string first_version = "3:cpuset:/c\n2:cpu,cpuacct:/on/the/host\n0::/";
  EXPECT_EQ(quota_with(first_version, {{"cpu/cpu.cfs_quota_us", "200000"},
                                       {"cpu/cpu.cfs_period_us", "100000"},
                                       {"cpu/c/cpu.cfs_quota_us", "100000"},
                                       {"cpu/c/cpu.cfs_period_us", "100000"}}),
            2);
  EXPECT_EQ(quota_with(first_version,
                       {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
}

}  // namespace
}  // namespace tilemul::test
