#include <cmath>

#include "support/checks.hpp"

namespace tilemul::test {
namespace {

TEST(Halves, KnownBits) {
  EXPECT_EQ(to_float16(1).bits, 0x3c00);
  EXPECT_EQ(to_float16(-65504).bits, 0xfbff);
  EXPECT_EQ(to_float16(65519.9).bits, 0x7bff);
  EXPECT_EQ(to_float16(65520).bits, 0x7c00);
  EXPECT_EQ(to_float16(1e300).bits, 0x7c00);
  EXPECT_EQ(to_float16(0x1p-24).bits, 1);
  EXPECT_EQ(to_bfloat16(-2).bits, 0xc000);
  EXPECT_EQ(to_bfloat16(1e300).bits, 0x7f80);
  EXPECT_TRUE(std::isnan(to_float(to_float16(NAN))));
  EXPECT_TRUE(std::isnan(to_float(to_bfloat16(NAN))));
}

// A hair off a tie is where rounding twice, through float, goes wrong.
template <class Half>
void check_every_tie(Half (*round)(double), std::uint16_t largest) {
  for (std::uint16_t bits = 0; bits < largest; ++bits) {
    const auto next = static_cast<std::uint16_t>(bits + 1);
    const double low = to_float(Half{bits});
    const double tie = (low + to_float(Half{next})) / 2;
    ASSERT_EQ(round(low).bits, bits);
    ASSERT_EQ(round(std::nextafter(tie, 0.0)).bits, bits);
    ASSERT_EQ(round(tie).bits, bits % 2 == 0 ? bits : next);
    ASSERT_EQ(round(-std::nextafter(tie, HUGE_VAL)).bits, next | 0x8000);
  }
}

TEST(Halves, RoundOnceToNearestEven) {
  check_every_tie(to_float16, 0x7bff);
  check_every_tie(to_bfloat16, 0x7f7f);
}

TEST(Halves, VectorStoresRoundAsScalarOnesDo) {
  std::vector<double> inputs{HUGE_VAL, -HUGE_VAL, 65520, 3.4e38, 1e-40, 0x1p-25, 0x1.8p-24};
  for (int i = 0; i < 4096; ++i) inputs.push_back(1 + i * 0x1p-12);
  const Tensor x(DType::float32, {1, std::ssize(inputs)}, inputs);
  const BlockMatrix one = BlockMatrix::ones(Pattern::random({1, 1}, {1, 1}, 1), DType::float32);
  for (const Isa isa : available_isas()) {
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      const Tensor out(dtype, x.view().shape);
      Plan({.pattern = one.pattern(), .out_dtype = dtype}, Target::cpu(1, isa))
          .run(one, x.view(), out.view());
      EXPECT_EQ(out.elements(), Tensor(dtype, x.view().shape, x.elements()).elements())
          << name(isa);
    }
  }
}

TEST(Names, ParseWhatTheyPrint) {
  for (const DType dtype : kAllDTypes) EXPECT_EQ(parse_dtype(name(dtype)), dtype);
  for (const Isa isa : available_isas()) EXPECT_EQ(parse_isa(name(isa)), isa);
  EXPECT_TRUE(refuses<ArgumentError>("'tanh'; expected one of none, relu",
                                     [] { parse_activation("tanh"); }));
}

}  // namespace
}  // namespace tilemul::test
