#include "emulator/fiber.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <new>

// These functions are null without AddressSanitizer.
// NOLINTBEGIN(clang-diagnostic-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* stack,
                                                  std::size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** stack,
                                                   std::size_t* bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* memory, std::size_t bytes);
}
// NOLINTEND(clang-diagnostic-reserved-identifier,readability-identifier-naming)

namespace tilemul::emulator {
namespace {

constexpr std::size_t kStackBytes = std::size_t{512} << 10;

Fiber* current = nullptr;

[[gnu::noinline]] void jump(void** registers) { __builtin_longjmp(registers, 1); }

void leave_for(void** saved, const void* stack, std::size_t bytes) {
  if (__sanitizer_start_switch_fiber != nullptr)
    __sanitizer_start_switch_fiber(saved, stack, bytes);
}

void arrive(void* saved, const void** stack, std::size_t* bytes) {
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(saved, stack, bytes);
}

}  // namespace

Fiber::Fiber(void (*function)())
    : function_(function),
      stack_(
          mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (stack_ == MAP_FAILED) throw std::bad_alloc();
  mprotect(stack_, 1, PROT_NONE);
}

Fiber::~Fiber() {
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(stack_, kStackBytes);
  munmap(stack_, kStackBytes);
}

void Fiber::start() {
  arrive(nullptr, &current->caller_stack_, &current->caller_stack_bytes_);
  current->function_();
}

void Fiber::resume() {
  current = this;
  void* saved = nullptr;
  leave_for(&saved, stack_, kStackBytes);
  if (__builtin_setjmp(caller_.data()) == 0) {
    if (has_started_) jump(own_.data());
    has_started_ = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack_, .ss_flags = 0, .ss_size = kStackBytes};
    makecontext(&context, &start, 0);
    setcontext(&context);
  }
  arrive(saved, nullptr, nullptr);
}

void Fiber::yield() {
  void* saved = nullptr;
  leave_for(&saved, current->caller_stack_, current->caller_stack_bytes_);
  if (__builtin_setjmp(current->own_.data()) == 0) jump(current->caller_.data());
  arrive(saved, &current->caller_stack_, &current->caller_stack_bytes_);
}

}  // namespace tilemul::emulator
