// The rate at which memory delivers bytes to all threads.

#include "contender.hpp"

std::uint64_t read_words(const std::uint64_t* words, std::int64_t count) {
  std::uint64_t total = 0;
#pragma omp parallel for simd reduction(+ : total) schedule(static)
  for (std::int64_t i = 0; i < count; ++i) total += words[i];
  return total;
}
