// Writes the fuzzer's first inputs into a folder for each format, below the first one given. The
// second has files that Python wrote.

#include <fstream>

#include "io/storage.hpp"
#include "support/messages.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul {
namespace {

void write_seeds(const std::filesystem::path& folder, const std::filesystem::path& saved) {
  int count = 0;
  const auto add = [&](const char* format, const std::string& bytes) {
    std::filesystem::create_directories(folder / format);
    std::ofstream(folder / format / concat("seed", ++count), std::ios::binary) << bytes;
  };
  for (const char* rest :
       {"matrix coordinate real general\r\n% c\r\n3 4 3\r\n1 1 1.5D+02\r\n2 4 -inf\r\n3 2 .15-100",
        "matrix coordinate pattern symmetric\n9 9 3\n1 1\n2 1\n9 3\n",
        "matrix coordinate integer skew-symmetric\n3 3 1\n\n+2\t1 -7\n",
        "matrix array real hermitian\n2 2\n1e-999\nnan\n3\n",
        "matrix array unsigned-integer skew-symmetric\n3 3\n1\n0\n3\n",
        "matrix coordinate complex hermitian\n3 3 2\n1 1 2 0\n3 2 -1.5 1e-3\n",
        "matrix array complex general\n2 1\n1 -inf\n0 2D0\n",
        "vector coordinate double general\n70 2\n1 1e308\n65 2\n"}) {
    add("mtx", concat("%%MatrixMarket ", rest));
  }
  add("smtx", "2, 3, 3\n0 2 3 \n2 0 1 \n");
  add("smtx",
      "\xef\xbb\xbf"
      "3,70,2\r\n0 0 2 2\r\n69 69");
  add("mask", "2 3\n1 0 1\n0 -7 0\n");
  for (const char* name : {"matrix-v1", "matrix-v2", "matrix-v3", "quantized-v2"})
    add("safetensors", contents_of(saved / concat(name, ".safetensors")));
  for (const Op op : {Op::sparse_dense, Op::dense_sparse}) {
    for (const DType dtype : {DType::int8, DType::complex64})
      add("plan", Plan({op, Pattern::random({9, 70}, {4, 6}, 0.8), 32, dtype}).to_bytes());
  }

  constexpr std::array<Shape, 4> kBlocks{{{1, 1}, {3, 3}, {4, 2}, {16, 16}}};
  constexpr std::array kTypes{DType::float32, DType::bfloat16, DType::float64};
  for (const std::string_view method : method_names()) {
    for (const Op op : {Op::sparse_dense, Op::dense_sparse, Op::sampled}) {
      const Shape block = kBlocks.at(count % kBlocks.size());
      const Pattern pattern =
          Pattern::random({3 * block.rows, 4 * block.cols - 1}, block, 0.6, count,
                          count % 5 == 0 ? std::optional<Index>(2) : std::nullopt);
      const Plan plan({op, count % 4 == 1 ? pattern.triangle(Keep::lower) : pattern, 32,
                       kTypes.at(count / 3 % kTypes.size())},
                      method == "rows" ? Target::cpu(2) : Target::model(3, {}),
                      {.method = std::string(method), .passes = 1 + count % 2});
      add("plan", plan.to_bytes());
    }
  }
}

}  // namespace
}  // namespace tilemul

int main(int /*count*/, char** arguments) { tilemul::write_seeds(arguments[1], arguments[2]); }
