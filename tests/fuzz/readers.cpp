// libFuzzer's entry point for the reader that FUZZED_FORMAT names: mtx, smtx, mask, plan or
// safetensors.

#include <cstdlib>
#include <sstream>

#include "io/plan_file.hpp"
#include "io/safetensors.hpp"
#include "schedule/canonical.hpp"
#include "support/allocations.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul {
namespace {

// Larger matrices are valid, but too slow to be worth it.
constexpr Index kLongestSide = 2048;

void require(bool holds) {
  if (!holds) std::abort();
}

bool is_small(const Pattern& pattern) {
  return pattern.num_masks() * std::max(pattern.shape().rows, pattern.shape().cols) <=
             kLongestSide &&
         pattern.num_blocks() * pattern.block().area() <= 64 * kLongestSide;
}

// Whatever is read can be written, and read again to the same text.
void read_text(std::string_view text, TextFormat format) {
  const bool chooses = format != TextFormat::mask && text.size() % 2 == 0;
  std::optional<BlockMatrix> matrix;
  try {
    matrix = parse(text, format, "a", {chooses ? std::nullopt : std::optional(Shape{2, 3})});
  } catch (const Error&) {
    return;
  }
  if (!is_small(matrix->pattern())) return;
  const auto written = [](const BlockMatrix& source) {
    std::ostringstream stream;
    write(stream, source, TextFormat::matrix_market);
    return std::move(stream).str();
  };
  const std::string once = written(*matrix);
  const BlockMatrix filled =
      parse(once, TextFormat::matrix_market, "b", {matrix->pattern().block()});
  require(written(filled.with_pattern(matrix->pattern())) == once);
}

void run(const Plan& plan, Index size) {
  const Problem& problem = plan.problem();
  const Pattern& pattern = problem.pattern;
  const bool is_int8 = problem.dtype == DType::int8;
  const DType dtype = is_int8 ? DType::float32 : problem.dtype;
  const auto ones = [&](Index rows, Index cols) {
    const BlockMatrix one = BlockMatrix::ones(Pattern::random({1, 1}, {1, 1}, 1), dtype);
    ConstView view = one.values();
    view.shape = pattern.groups() ? Dims{*pattern.groups(), rows, cols} : Dims{rows, cols};
    view.strides = pattern.groups() ? Dims{0, 0, 0} : Dims{0, 0};
    return std::pair(view, one);
  };
  const BlockMatrix stored = BlockMatrix::ones(pattern, dtype);
  if (problem.op == Op::sampled) {
    const Array out = Array::uninitialized(*problem.out_dtype, stored.values().shape);
    return plan.run(ones(pattern.shape().rows, size).first, ones(size, pattern.shape().cols).first,
                    out.view());
  }
  const Index inner = canonical_form(problem).shape.cols;
  const auto [dense, owner] =
      problem.op == Op::sparse_dense ? ones(inner, size) : ones(size, inner);
  const BoundProduct bound = is_int8 ? plan.bind(QuantizedMatrix::from(stored)) : plan.bind(stored);
  const Array out = Array::uninitialized(*problem.out_dtype, bound.result_shape(dense.shape));
  bound.run(dense, out.view());
}

// Whatever loads can be run and saved. The checksum is renewed, or no edit would get past it.
void load_plan(std::string_view bytes) {
  std::string sealed(bytes.substr(0, bytes.size() - std::min(bytes.size(), kPlanChecksumBytes)));
  sealed += plan_checksum(sealed);
  std::optional<Plan> plan;
  try {
    plan = Plan::from_bytes(sealed, "a");
  } catch (const Error&) {
    return;
  }
  if (!is_small(plan->problem().pattern)) return;
  for (const Index size : {1, 35}) run(*plan, size);
  require(Plan::from_bytes(plan->to_bytes(), "b").to_bytes() == plan->to_bytes());
  try {
    static_cast<void>(plan->report());
  } catch (const ShapeError&) {  // NOLINT(*-empty-catch): a size whose bytes cannot be counted
  }
}

// Every element of whatever is read can be reached.
void read_safetensors(std::string_view bytes) {
  for (const bool is_int8 : {false, true}) {
    std::optional<BlockMatrix> matrix;
    try {
      matrix = is_int8 ? parse_quantized(bytes, "a").dequantize() : parse_safetensors(bytes, "a");
    } catch (const FileError&) {
      continue;
    }
    require(matrix->astype(DType::complex128).shape() == matrix->shape());
  }
}

}  // namespace
}  // namespace tilemul

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using tilemul::TextFormat;
  static const std::string format = std::getenv("FUZZED_FORMAT");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  tilemul::test::largest_allocation = std::size_t{4} << 20;
  try {
    if (format == "plan") {
      tilemul::load_plan(bytes);
    } else if (format == "safetensors") {
      tilemul::read_safetensors(bytes);
    } else {
      tilemul::read_text(bytes, format == "mtx"    ? TextFormat::matrix_market
                                : format == "smtx" ? TextFormat::smtx
                                                   : TextFormat::mask);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): the right answer to a huge matrix
  }
  tilemul::test::largest_allocation = SIZE_MAX;
  return 0;
}
