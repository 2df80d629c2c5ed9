#include "emulator/thread_block.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "emulator/fiber.hpp"
#include "emulator/warp.hpp"
#include "support/messages.hpp"

namespace tilemul::emulator {

Thread running;

namespace {

// Bytes of this value make a NaN in every float type, and an invalid index.
constexpr int kPoison = 0xff;

struct Copy {
  void* to;
  int size;
  int group;
  std::array<std::byte, 16> bytes;
};

[[noreturn]] void run_threads();

struct State {
  enum Phase { at_barrier, at_instruction, ended } phase = ended;
  Site site{};
  // The thread's vote at a barrier, or the variant of its instruction: transposed, or bfloat16.
  bool flag = false;
  int committed = 0;
  std::vector<Copy> copies;
  Fiber fiber{run_threads};
};

struct Machine {
  std::vector<std::unique_ptr<State>> threads;
  std::vector<Warp> warps;
  const std::function<void()>* body = nullptr;
  int shared_bytes = 0;
  std::string violation;
  std::optional<Site> planted;
  std::set<Site> sites;
  std::int64_t copied_bytes = 0;
};
// Never destroyed, since its fibers never return.
Machine& machine = *new Machine;

State& own() { return *machine.threads[running.index]; }
Registers& own_registers() { return machine.warps[running.index / kLanes][running.index % kLanes]; }

template <class... Parts>
void report(const Site& site, const Parts&... parts) {
  if (machine.violation.empty())
    machine.violation = concat(site.file, ":", site.line, ": ", parts...);
}

void run_threads() {
  for (;;) {
    (*machine.body)();
    if (!own().copies.empty()) report(own().site, "a thread ends with copies in flight");
    own().phase = State::ended;
    Fiber::yield();
  }
}

// Also records the site. Only the first lane of each warp does that.
bool is_planted(const Site& site) {
  if (running.index % kLanes == 0) machine.sites.insert(site);
  return machine.planted == site;
}

void check_shared(const Site& site, const void* address, int size) {
  const auto offset = static_cast<const std::byte*>(address) - running.shared;
  if (offset >= 0 && offset + size <= machine.shared_bytes && offset % size == 0) return;
  report(site, size, " bytes at ", offset, " are misaligned, or outside shared memory");
  Fiber::yield();
}

void pause(State::Phase phase, const Site& site, bool flag) {
  State& state = own();
  state.phase = phase;
  state.site = site;
  state.flag = flag;
  Fiber::yield();
}

bool are_together(int first, int count) {
  const State& leader = *machine.threads[first];
  for (int thread = first; thread < first + count; ++thread) {
    const State& other = *machine.threads[thread];
    if (other.phase == leader.phase && (leader.phase == State::ended || other.site == leader.site))
      continue;
    report(leader.phase == State::ended ? other.site : leader.site, "threads ", first, " and ",
           thread, " do not both arrive");
    return false;
  }
  return true;
}

void run_warp(int number, bool backwards) {
  const int first = number * kLanes;
  for (;;) {
    for (int lane = 0; lane < kLanes; ++lane) {
      running.index = first + (backwards ? kLanes - 1 - lane : lane);
      own().fiber.resume();
      if (!machine.violation.empty()) return;
    }
    const State& leader = *machine.threads[first];
    if (!are_together(first, kLanes) || leader.phase != State::at_instruction) return;
    Warp& warp = machine.warps[number];
    if (leader.site.kind == Site::shuffle) shuffle_warp(warp);
    if (leader.site.kind == Site::mma) multiply_warp_matrices(warp, leader.flag);
    if (leader.site.kind == Site::load_matrices && !load_warp_matrices(warp, leader.flag)) {
      return report(leader.site, "a matrix load has bank conflicts");
    }
  }
}

}  // namespace

std::string run_thread_block(int threads, int shared_bytes, bool backwards,
                             const std::function<void()>& body) {
  while (std::ssize(machine.threads) < threads)
    machine.threads.push_back(std::make_unique<State>());
  const int warps = threads / kLanes;
  machine.warps.resize(warps);
  machine.body = &body;
  machine.shared_bytes = shared_bytes;
  constexpr std::align_val_t kAlignment{128};
  running = {0, threads, static_cast<std::byte*>(::operator new(shared_bytes, kAlignment))};
  std::memset(running.shared, kPoison, shared_bytes);

  for (bool goes_on = true; goes_on;) {
    for (int warp = 0; warp < warps && machine.violation.empty(); ++warp)
      run_warp(backwards ? warps - 1 - warp : warp, backwards);
    goes_on = machine.violation.empty() && are_together(0, threads) &&
              machine.threads[0]->phase == State::at_barrier;
    const auto end = machine.threads.begin() + threads;
    const bool any =
        std::any_of(machine.threads.begin(), end, [](const auto& thread) { return thread->flag; });
    std::for_each(machine.threads.begin(), end, [&](const auto& thread) { thread->flag = any; });
  }
  ::operator delete(running.shared, kAlignment);
  if (!machine.violation.empty()) machine.threads.clear();
  return std::exchange(machine.violation, "");
}

void plant_fault(const Site& site) { machine.planted = site; }
std::set<Site> take_sites() { return std::exchange(machine.sites, {}); }
std::int64_t copied_bytes() { return machine.copied_bytes; }

bool barrier(const Site& site, bool vote) {
  if (is_planted(site)) return vote;
  pause(State::at_barrier, site, vote);
  return own().flag;
}

std::uint64_t shuffle_xor(const Site& site, std::uint64_t value, int bits) {
  own_registers().value = value;
  own_registers().bits = is_planted(site) ? bits ^ 1 : bits;
  pause(State::at_instruction, site, false);
  return own_registers().value;
}

void copy_async(const Site& site, void* to, const void* from, int size, int bytes) {
  if (is_planted(site))
    to = running.shared + ((static_cast<std::byte*>(to) - running.shared) ^ 4 * size);
  check_shared(site, to, size);
  if (bytes < 0 || bytes > size || reinterpret_cast<std::uintptr_t>(from) % size != 0) {
    report(site, "a copy of ", bytes, " of ", size,
           " bytes is impossible, or its source is misaligned");
    Fiber::yield();
  }
  State& state = own();
  state.site = site;
  machine.copied_bytes += bytes;
  Copy& copy = state.copies.emplace_back(Copy{to, size, state.committed, {}});
  std::copy_n(static_cast<const std::byte*>(from), bytes, copy.bytes.begin());
  // A real copy could land at once, so poison the destination for any thread that still reads it.
  std::memset(to, kPoison, size);
}

void commit_copies() { ++own().committed; }

void wait_for_copies(const Site& site, int pending) {
  if (is_planted(site)) return;
  State& state = own();
  std::erase_if(state.copies, [&](const Copy& copy) {
    const bool lands = copy.group < state.committed - pending;
    if (lands) std::memcpy(copy.to, copy.bytes.data(), copy.size);
    return lands;
  });
}

std::array<std::uint32_t, 4> load_matrices(const Site& site, const void* row, bool transposed) {
  check_shared(site, row, 16);
  own_registers().row = row;
  pause(State::at_instruction, site, transposed != is_planted(site));
  return own_registers().a;
}

void mma(const Site& site, bool is_bfloat16, std::array<float, 4>& c,
         const std::array<std::uint32_t, 4>& a, std::array<std::uint32_t, 2> b) {
  Registers& registers = own_registers();
  registers.a = a;
  registers.b = is_planted(site) ? std::array{b[1], b[0]} : b;
  registers.c = c;
  pause(State::at_instruction, site, is_bfloat16);
  c = registers.c;
}

}  // namespace tilemul::emulator
