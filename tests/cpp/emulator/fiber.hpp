#pragma once

#include <array>
#include <cstddef>

namespace tilemul::emulator {

/// Runs a function that never returns on a stack of its own. Switching to a started fiber needs no
/// system call, and AddressSanitizer is told of each switch.
class Fiber {
 public:
  explicit Fiber(void (*function)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Runs the fiber until it yields.
  void resume();
  static void yield();

 private:
  using Registers = std::array<void*, 5>;
  static void start();

  void (*function_)();
  void* stack_;
  bool has_started_ = false;
  Registers own_{};
  Registers caller_{};
  const void* caller_stack_ = nullptr;
  std::size_t caller_stack_bytes_ = 0;
};

}  // namespace tilemul::emulator
