#pragma once

#include <algorithm>
#include <chrono>

namespace tilemul {

/// Tracks whether short jobs gain from a team of threads at present. A team ends with its last
/// thread, and on a busy machine a thread may wait milliseconds for a core. That is far longer than
/// the caller would take alone.
class Crowding {
 public:
  using Clock = std::chrono::steady_clock;
  using Duration = Clock::duration;

  /// `is_overloaded` asks the system, which takes microseconds.
  explicit constexpr Crowding(bool (*is_overloaded)()) : is_overloaded_(is_overloaded) {}

  /// The record of the teams that this thread starts with run_on_threads. Each calling thread has
  /// its own workers, and so its own record.
  static Crowding& here();

  bool allows_team(Clock::time_point now) {
    if (now < paused_until_) return false;
    // If a team ran recently, its measured time is a better guide than the system's load.
    if (now - last_team_ < kIdle || !is_overloaded_()) return true;
    paused_until_ = now + kIdle;
    return false;
  }

  /// Records that a team, which ended `now`, saved `gain` over the caller alone. A loss is
  /// negative.
  void record(Clock::time_point now, Duration gain) {
    last_team_ = now;
    balance_ = std::min<Duration>(balance_ + gain, kMostCredit);
    if (balance_ == kMostCredit) patience_ = 1;
    if (balance_ > -kMostDebt) return;
    // The pause grows with each loss. So one slow team causes only a short pause, and under lasting
    // load, trying teams again takes a sixty-fourth of the time.
    paused_until_ = now + std::min<Duration>(-balance_ * patience_, kLongestPause);
    patience_ = std::min(patience_ * 8, kMostPatience);
    balance_ = {};
    last_team_ = {};
  }

 private:
  static constexpr std::chrono::milliseconds kIdle{10};
  static constexpr std::chrono::milliseconds kMostCredit{5};
  static constexpr std::chrono::milliseconds kMostDebt{1};
  static constexpr std::chrono::milliseconds kLongestPause{500};
  static constexpr int kMostPatience = 64;

  bool (*is_overloaded_)();
  Clock::time_point paused_until_;
  Clock::time_point last_team_;
  Duration balance_{};
  int patience_ = 1;
};

}  // namespace tilemul
