#include <unistd.h>

#include <fstream>

#include "cpu/spgemm/spgemm.hpp"
#include "matrix/layouts.hpp"
#include "matrix/support.hpp"
#include "matrix/values.hpp"

namespace tilemul {
namespace {

Index memory_limit() {
  static const Index limit = [] {
    Index least = Index{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
    // A container sees its own cgroup at the root. Without a limit, the file holds no number.
    for (const char* path :
         {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
      if (Index bytes = 0; std::ifstream(path) >> bytes) least = std::min(least, bytes);
    }
    return least;
  }();
  return limit;
}

cpu::SpgemmProblem problem_of(const Pattern& a, const Pattern& b,
                              const SparseProductOptions& options) {
  const Shape left = options.transpose_a ? a.shape().transposed() : a.shape();
  const Shape right = options.transpose_b ? b.shape().transposed() : b.shape();
  if (left.cols != right.rows) {
    fail<ShapeError>("the matrices have shapes ", left, " and ", right,
                     "; the first needs as many columns as the second has rows");
  }
  if (a.groups() && b.groups() && a.groups() != b.groups()) {
    fail<ShapeError>("the matrices have ", a.num_masks(), " and ", b.num_masks(),
                     " groups; they must have as many, or one of them none");
  }
  const auto [first, second] =
      in_matching_blocks(options.transpose_a ? Transposition::of(a).pattern : a,
                         options.transpose_b ? Transposition::of(b).pattern : b, true);
  return {first, second};
}

void check_operand(const BlockMatrix& matrix, std::string_view which, const Pattern& planned,
                   bool is_transposed) {
  if (matrix.pattern() != planned) {
    fail<PatternError>("matrix ", which, " has another pattern, ", describe(matrix.pattern()),
                       ", than the product was planned for, ", describe(planned));
  }
  if (matrix.is_transposed() != is_transposed) {
    fail<ArgumentError>("matrix ", which, is_transposed ? " is not" : " is",
                        " transposed, but the product was planned ",
                        is_transposed ? "with" : "without", " transpose_", which);
  }
}

}  // namespace

struct SparseProduct::Data {
  Data(const Pattern& first, const Pattern& second, const SparseProductOptions& given)
      : a(first),
        b(second),
        options(given),
        problem(problem_of(a, b, options)),
        result(checked()) {}

  [[nodiscard]] Index most_bytes() const { return options.max_bytes.value_or(memory_limit()); }

  [[nodiscard]] Index most_blocks(DType dtype, Index matrices) const {
    const double each = real(problem.block().area() * size_of(dtype)) * real(matrices);
    return static_cast<Index>(real(most_bytes()) / (each + sizeof(std::int32_t)));
  }

  [[noreturn]] void refuse(DType dtype) const {
    fail<ShapeError>("the product, of shape ", problem.shape(), " in ", problem.block(),
                     " blocks of ", dtype, ", would take more than ", most_bytes(),
                     " bytes, which is ", options.max_bytes ? "max_bytes" : "all the memory here");
  }

  [[nodiscard]] Pattern checked() const {
    check_float(options.dtype, "a sparse product");
    check_not_negative("max_bytes", most_bytes());
    if (has_more_blocks(problem, most_blocks(options.dtype, 1))) refuse(options.dtype);
    return product_pattern(problem);
  }

  Pattern a;
  Pattern b;
  SparseProductOptions options;
  cpu::SpgemmProblem problem;
  Pattern result;
};

SparseProduct::SparseProduct(const Pattern& a, const Pattern& b,
                             const SparseProductOptions& options)
    : data_(std::make_shared<const Data>(a, b, options)) {}

const Pattern& SparseProduct::pattern() const { return data_->result; }

BlockMatrix SparseProduct::run(const BlockMatrix& a, const BlockMatrix& b) const {
  const Data& plan = *data_;
  check_operand(a, "a", plan.a, plan.options.transpose_a);
  check_operand(b, "b", plan.b, plan.options.transpose_b);
  const DType dtype = promoted(a.dtype(), b.dtype());
  if (plan.result.num_blocks() > plan.most_blocks(dtype, broadcast_batch(a, b).product()))
    plan.refuse(dtype);
  const auto prepared = [&](const BlockMatrix& matrix, const Pattern& pattern) {
    return compact(moved_to(untransposed(matrix), pattern), sum_type(dtype));
  };
  return new_matrix(plan.result,
                    product_values(plan.problem, plan.result, prepared(a, plan.problem.a()),
                                   prepared(b, plan.problem.b()), dtype));
}

BlockMatrix matmul(const BlockMatrix& a, const BlockMatrix& b) {
  const SparseProductOptions options{.transpose_a = a.is_transposed(),
                                     .transpose_b = b.is_transposed(),
                                     .dtype = promoted(a.dtype(), b.dtype())};
  return SparseProduct(a.pattern(), b.pattern(), options).run(a, b);
}

}  // namespace tilemul
