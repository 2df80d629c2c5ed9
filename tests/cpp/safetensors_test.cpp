// Files that Python wrote.

#include "io/safetensors.hpp"

#include "io/storage.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

std::filesystem::path saved(const char* name) {
  return std::filesystem::path(TILEMUL_SAVED_FILES) / name;
}

#ifdef TILEMUL_HAS_JSON
TEST(Safetensors, AnInt8LayerIsServed) {
  const QuantizedMatrix w = read_quantized(saved("quantized-v2.safetensors"));
  const Tensor x(DType::float32, {3}, {252, 0, 1});
  const Tensor y(DType::float32, {2});
  matmul(x.view(), w, y.view());
  EXPECT_EQ(y.elements(), (std::vector{252.0 * 127 - 3, 2.0 * -127}));
  EXPECT_EQ(w.pattern().nnz(), 4);
}

TEST(Safetensors, BothVersionsOfAMatrixOfFloats) {
  // The sum of the elements, each times its position.
  const auto moment = [](const BlockMatrix& matrix) {
    double sum = 0;
    double position = 0;
    for (const double element : elements_of(matrix.to_dense().view())) sum += element * position++;
    return sum;
  };
  const BlockMatrix first = read(saved("matrix-v1.safetensors"));
  EXPECT_EQ(first.dtype(), DType::bfloat16);
  EXPECT_EQ(first.to_dense().view().shape, (Dims{2, 2, 5, 2}));
  EXPECT_EQ(moment(first), 6270);
  const BlockMatrix second = read(saved("matrix-v2.safetensors"), {.dtype = DType::float32});
  EXPECT_EQ(second.dtype(), DType::float32);
  EXPECT_EQ(second.pattern().nnz(), 15);
  EXPECT_EQ(moment(second), 220);
}

TEST(Safetensors, TheOtherKindAndAnotherBlockAreNamed) {
  EXPECT_TRUE(
      refuses<FileError>("read_quantized", [] { read(saved("quantized-v2.safetensors")); }));
  EXPECT_TRUE(refuses<FileError>("floats", [] { read_quantized(saved("matrix-v1.safetensors")); }));
  EXPECT_TRUE(refuses<FileError>("not a matrix", [] { read(saved("model-v1.safetensors")); }));
  EXPECT_TRUE(refuses<FileError>("not 9x9", [] {
    read(saved("matrix-v1.safetensors"), {Shape{9, 9}});
  }));
}

TEST(Safetensors, AnyDamageIsReadOrRefused) {
  const std::string whole = contents_of(saved("quantized-v2.safetensors"));
  int refused = 0;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    EXPECT_TRUE(refuses<FileError>("a: ", [&] { parse_quantized(whole.substr(0, at), "a"); }));
    std::string damaged = whole;
    damaged[at] = '9';
    try {
      parse_quantized(damaged, "a");
    } catch (const FileError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 300);
}
#else
TEST(Safetensors, ABuildWithoutJsonSaysWhatIsMissing) {
  EXPECT_TRUE(refuses<FileError>("nlohmann", [] { read(saved("matrix-v1.safetensors")); }));
}
#endif

}  // namespace
}  // namespace tilemul::test
