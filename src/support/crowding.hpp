#pragma once

#include <algorithm>
#include <chrono>

namespace tilemul {

/// Whether short jobs gain from a team just now. A team ends with its last thread, and on a busy
/// machine a thread may wait milliseconds for a core: far longer than the caller alone would take.
class Crowding {
 public:
  using Clock = std::chrono::steady_clock;
  using Duration = Clock::duration;

  /// `is_overloaded` asks the system, which takes microseconds.
  explicit constexpr Crowding(bool (*is_overloaded)()) : is_overloaded_(is_overloaded) {}

  /// The calling thread's, since each has OpenMP workers of its own.
  static Crowding& here();

  bool allows_team(Clock::time_point now) {
    if (now < paused_until_) return false;
    // While teams follow each other, their own times tell more.
    if (now - last_team_ < kIdle || !is_overloaded_()) return true;
    paused_until_ = now + kIdle;
    return false;
  }

  /// A team that ended `now` was faster than the caller alone by `gain`, which may be negative.
  void record(Clock::time_point now, Duration gain) {
    last_team_ = now;
    balance_ = std::min<Duration>(balance_ + gain, kMostCredit);
    if (balance_ == kMostCredit) patience_ = 1;
    if (balance_ > -kMostDebt) return;
    // One hiccup costs little, and under lasting load the trials take a sixty-fourth of the time.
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
