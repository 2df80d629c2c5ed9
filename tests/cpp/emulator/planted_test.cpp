// The emulator must notice faults. These tests break each call of a device primitive in turn.

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "cuda/kernels/device.hpp"
#include "support/attention_reference.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

bool product_is_right(DType dtype, Shape block, Index size) {
  Random random;
  const Pattern pattern = Pattern::random({2 * block.rows, 160}, block, 1);
  const Plan plan({Op::dense_sparse, pattern, size, dtype, true}, Target::cuda());
  return runs_right(plan, {.size = size}, random);
}

bool band_is_right() {
  Random random;
  const Pattern pattern = Pattern::random({160, 320}, {16, 16}, 0.3);
  const Plan plan({Op::dense_sparse, pattern, 16, DType::float16, true}, Target::cuda(),
                  {.bands = 1});
  return runs_right(plan, {.size = 16}, random);
}

// `hidden_nan` puts NaN in values that the causal mask hides from some queries. `huge_scores` gives
// one query huge scores.
enum class Twist : std::uint8_t { none, hidden_nan, huge_scores };

// Two heads share their keys.
bool attention_is_right(DType dtype, Index depth, Twist twist) {
  const bool hides_a_nan = twist == Twist::hidden_nan;
  Random random;
  const Dims rows{1, 2, 40, depth};
  const Dims keys{1, 1, hides_a_nan ? 40 : 130, depth};
  const std::array inputs{Tensor(dtype, rows), Tensor(dtype, keys), Tensor(dtype, keys),
                          Tensor(dtype, rows)};
  for (const Tensor& input : inputs) input.randomize(random);
  const auto& [q, k, v, dout] = inputs;
  for (Index col = 0; twist == Twist::huge_scores && col < depth; ++col) q.set(col, 1000);
  const std::array results{Tensor(dtype, rows), Tensor(dtype, rows), Tensor(dtype, keys),
                           Tensor(dtype, keys)};
  const auto& [out, dq, dk, dv] = results;
  const Tensor lse(DType::float32, rows.without_last(1));
  const Tensor dlse(DType::float32, rows.without_last(1), std::vector{0.0});
  const AttentionOptions options{.causal = Causal::at_offset,
                                 .q_offset = {keys[2] - 40},
                                 .key_starts = {0},
                                 .key_lengths = {keys[2]}};
  // The NaNs are spread out, so that several warps each have one to clear.
  for (Index col = 0; hides_a_nan && col < 3; ++col) v.set((20 + col) * depth + col, NAN);
  ExpectedAttention expected = reference_attention({q.view(), k.view(), v.view()}, options,
                                                   dout.view(), dlse.view(), size_of(dtype) == 2);
  const auto there = [](const Tensor& tensor) { return tensor.view().on_cuda(); };
  attention({there(q), there(k), there(v)}, {there(out), there(lse)}, options);
  if (hides_a_nan) {
    const std::vector<double> found = out.elements();
    for (Index at = 0; at < rows.product(); ++at) {
      if (!std::isnan(expected.out.values[at])) continue;
      if (!std::isnan(found[at])) return false;
      out.set(at, 0);
      expected.out.values[at] = 0;
    }
    return matches(out.view(), expected.out);
  }
  attention_grad({there(q), there(k), there(v)}, {there(out), there(lse)}, {there(dout)},
                 {there(dq), there(dk), there(dv)}, options);
  return matches(out.view(), expected.out) && matches(dq.view(), expected.dq) &&
         matches(dk.view(), expected.dk) && matches(dv.view(), expected.dv);
}

bool passes_in_a_child(const std::function<bool()>& check, const emulator::Site& fault) {
  const pid_t child = fork();
  if (child == 0) {
    // A fault may also crash, or spin.
    close(STDERR_FILENO);
    alarm(60);
    emulator::plant_fault(fault);
    try {
      _exit(check() ? 0 : 1);
    } catch (const DeviceError&) {
      _exit(1);
    }
  }
  int status = 0;
  return waitpid(child, &status, 0) != child || status == 0;
}

TEST(Planted, EveryRemovedBarrierOrWaitAndEveryWrongIndexIsCaught) {
  const std::vector<std::function<bool()>> checks{
      band_is_right,
      [] {
        return product_is_right(DType::float16, {16, 16}, 24);
      },
      [] {
        return product_is_right(DType::float32, {8, 8}, 24);
      },
      [] {
        return product_is_right(DType::float32, {1, 1}, 9);
      },
      [] {
        return product_is_right(DType::float32, {1, 1}, 1);
      },
      [] { return attention_is_right(DType::float16, 16, Twist::none); },
      [] { return attention_is_right(DType::float16, 16, Twist::hidden_nan); },
      [] { return attention_is_right(DType::float16, 16, Twist::huge_scores); },
      [] { return attention_is_right(DType::float32, 72, Twist::none); }};
  std::map<emulator::Site, std::vector<std::size_t>> reached_by;
  for (std::size_t check = 0; check < checks.size(); ++check) {
    emulator::take_sites();
    ASSERT_TRUE(checks[check]()) << "check " << check << " fails without any fault";
    for (const emulator::Site& site : emulator::take_sites()) reached_by[site].push_back(check);
  }
  std::set<emulator::Site::Kind> kinds;
  for (const auto& [site, reaching] : reached_by) {
    kinds.insert(site.kind);
    const auto misses = [&, &fault = site](std::size_t check) {
      return passes_in_a_child(checks[check], fault);
    };
    EXPECT_FALSE(std::all_of(reaching.begin(), reaching.end(), misses))
        << "a fault at " << site.file << ":" << site.line << " goes unnoticed";
  }
  EXPECT_EQ(kinds.size(), 6);
}

std::string violation_of(const std::function<void()>& kernel) {
  return emulator::run_thread_block(64, 1024, false, kernel);
}

TEST(Planted, WhatCudaForbidsIsReported) {
  using namespace cuda;
  alignas(16) static const std::array<std::byte, 32> global{};
  const auto reports = [](std::string_view fragment, const std::function<void()>& kernel) {
    return violation_of(kernel).find(fragment) != std::string::npos;
  };
  EXPECT_TRUE(reports("do not both arrive", [] {
    if (thread_index() < 32) barrier();
  }));
  EXPECT_TRUE(reports("do not both arrive", [] {
    if (thread_index() != 5) shuffle_xor(1.0F, 1);
  }));
  EXPECT_TRUE(reports("outside shared memory",
                      [] { copy_async(shared_memory() + 1024, global.data(), 16); }));
  EXPECT_TRUE(reports("source is misaligned", [] { copy_async(shared_memory(), &global[2], 16); }));
  EXPECT_TRUE(reports("copies in flight", [] { copy_async(shared_memory(), global.data(), 16); }));
  EXPECT_TRUE(reports("bank conflicts",
                      [] { load_matrices<false>(shared_memory() + thread_index() % 8 * 128); }));
}

TEST(Planted, ACopyLandsOnlyAtTheWaitForItsGroup) {
  using namespace cuda;
  alignas(16) static const std::array<std::uint8_t, 16> global{7, 7, 7};
  std::vector<int> seen;
  const auto look = [&](int byte) { seen.push_back(static_cast<int>(shared_memory()[byte])); };
  EXPECT_EQ(violation_of([&] {
              if (thread_index() != 0) return;
              for (const int to : {0, 16}) {
                copy_async(shared_memory() + to, global.data(), 2);
                commit_copies();
              }
              look(0);
              wait_for_copies<1>();
              for (const int byte : {1, 2, 16}) look(byte);
              wait_for_copies<0>();
              look(16);
            }),
            "");
  EXPECT_EQ(seen, (std::vector{0xff, 7, 0, 0xff, 7}));
}

}  // namespace
}  // namespace tilemul::test
