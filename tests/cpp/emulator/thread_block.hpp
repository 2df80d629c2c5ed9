#pragma once

// Runs a thread block on the host, with a fiber for each thread. It uses the least forgiving order
// that CUDA allows: a warp runs on alone to its next barrier, and a copy lands only at its wait.

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <set>
#include <string>

namespace tilemul::emulator {

/// A call of a primitive in the kernels' source.
struct Site {
  enum Kind : std::uint8_t { barrier, wait, copy, load_matrices, shuffle, mma } kind;
  const char* file;
  int line;

  // File names are compared as text, since each object file may have its own copy.
  friend std::strong_ordering operator<=>(const Site& a, const Site& b) {
    if (a.line != b.line || a.kind != b.kind)
      return std::pair(a.line, a.kind) <=> std::pair(b.line, b.kind);
    return (a.file == b.file ? 0 : std::strcmp(a.file, b.file)) <=> 0;
  }
  friend bool operator==(const Site& a, const Site& b) { return std::is_eq(a <=> b); }
};

/// Returns a message if the kernel did something that CUDA forbids, or else an empty string.
/// `backwards` reverses the order of warps and lanes, so that races in either direction show.
std::string run_thread_block(int threads, int shared_bytes, bool backwards,
                             const std::function<void()>& body);

/// Breaks the call at `site`: a barrier or a wait then does nothing, and others take a wrong index.
void plant_fault(const Site& site);
/// Returns the sites that were reached since the last call of this function.
std::set<Site> take_sites();
/// The bytes that all asynchronous copies have read so far.
std::int64_t copied_bytes();

// The emulated threads use what follows.

struct Thread {
  int index;
  int count;
  std::byte* shared;
};
extern Thread running;

bool barrier(const Site& site, bool vote);
/// `value` has at most 8 bytes.
std::uint64_t shuffle_xor(const Site& site, std::uint64_t value, int bits);
void copy_async(const Site& site, void* to, const void* from, int size, int bytes);
void commit_copies();
void wait_for_copies(const Site& site, int pending);
std::array<std::uint32_t, 4> load_matrices(const Site& site, const void* row, bool transposed);
void mma(const Site& site, bool is_bfloat16, std::array<float, 4>& c,
         const std::array<std::uint32_t, 4>& a, std::array<std::uint32_t, 2> b);

}  // namespace tilemul::emulator
