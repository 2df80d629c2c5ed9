#include "matrix/overlap.hpp"

#include <set>

#include "matrix/support.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

std::multiset<Index> bytes_touched(const ConstView& view, const std::byte* origin) {
  std::multiset<Index> bytes;
  const Index size = size_of(view.dtype);
  for (Index i = 0; i < view.shape.product(); ++i) {
    const Index first = static_cast<const std::byte*>(view.data) - origin +
                        strided_offset(i, view.shape, view.strides) * size;
    for (Index byte = 0; byte < size; ++byte) bytes.insert(first + byte);
  }
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::vector<std::byte> memory(8192);
  Random random(3);
  const auto random_view = [&] {
    const DType dtype = pick(random, kAllDTypes);
    ConstView view(&memory[4096 + uniform(random, 0, 12) * size_of(dtype)], dtype, {}, {});
    for (Index axis = uniform(random, 1, 3); axis > 0; --axis) {
      view.shape.push_back(uniform(random, 0, 4));
      view.strides.push_back(uniform(random, -14, 14));
    }
    return view;
  };
  std::array<int, 2> outcomes{};
  for (int trial = 0; trial < 20000; ++trial) {
    const ConstView a = random_view();
    const ConstView b = random_view();
    const auto of_a = bytes_touched(a, memory.data());
    const auto of_b = bytes_touched(b, memory.data());
    const bool shared =
        std::any_of(of_a.begin(), of_a.end(), [&](Index byte) { return of_b.contains(byte); });
    ASSERT_EQ(overlaps(a, b), shared) << "trial " << trial;
    ASSERT_EQ(overlaps_itself(a), std::adjacent_find(of_a.begin(), of_a.end()) != of_a.end())
        << "trial " << trial;
    ++outcomes.at(shared ? 1 : 0);
  }
  EXPECT_GT(std::min(outcomes[0], outcomes[1]), 2000);
}

TEST(Overlap, LargeSlicesOfOneArrayAreDisjoint) {
  const std::array<float, 4> origin{};
  constexpr Index kRows = 100'000'000;
  EXPECT_FALSE(overlaps({origin.data(), {kRows, 2}, {4, 1}}, {&origin[2], {kRows, 2}, {4, 1}}));
  EXPECT_FALSE(overlaps({origin.data(), {kRows}, {4}}, {&origin[1], {kRows}, {6}}));
  EXPECT_TRUE(overlaps({origin.data(), {kRows, 3}, {4, 1}}, {&origin[2], {kRows, 2}, {4, 1}}));
}

}  // namespace
}  // namespace tilemul::test
