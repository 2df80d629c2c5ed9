#include <bit>

#include "matrix/support.hpp"
#include "schedule/canonical.hpp"

namespace tilemul {
namespace {

constexpr std::array<std::string_view, 3> kOpNames{"sparse_dense", "dense_sparse", "sampled"};
constexpr std::array<std::string_view, 2> kEffortNames{"estimate", "measure"};

}  // namespace

std::string_view name(Op op) { return kOpNames.at(static_cast<std::size_t>(op)); }
Op parse_op(std::string_view text) { return parse_name<Op>(text, kOpNames, "op"); }

std::string_view name(Effort effort) { return kEffortNames.at(static_cast<std::size_t>(effort)); }
Effort parse_effort(std::string_view text) {
  return parse_name<Effort>(text, kEffortNames, "effort");
}

void check_size(Index size) { check_between<ShapeError>("size", size, 0, kMaxSide); }

Index size_class(Index size) {
  constexpr Index kLargest = 8192;
  if (size > 4 && size <= 8) return 8;
  if (size > 8 && size <= 128) return round_up(size, 16);
  if (size <= 4) return size;
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(std::min(size, kLargest))));
}

void check_out_dtype(DType operands, DType out) {
  check_float(out, "the output");
  if (is_complex(operands) != is_complex(out)) {
    fail<DTypeError>("the output has dtype ", out, ", but a product of ", operands, " is ",
                     is_complex(operands) ? "complex" : "real");
  }
}

Problem resolved(Problem problem) {
  check_size(problem.size);
  if (problem.op == Op::sampled && problem.transpose) {
    fail<ArgumentError>("transpose does not apply to the sampled product; pass transposed views");
  }
  if (problem.op != Op::sampled && problem.keep != Keep::all) {
    fail<ArgumentError>("keep applies only to the sampled product, not to ", name(problem.op));
  }
  const bool is_int8 = problem.dtype == DType::int8;
  if (is_int8 && problem.op == Op::sampled)
    fail<DTypeError>("the sampled product has no int8 form; its operands are both dense");
  const DType sum = sum_type(problem.dtype);
  const DType partial = problem.partial_dtype.value_or(sum);
  check_float(partial, "partials");
  if (partial != sum && partial != problem.dtype) {
    fail<DTypeError>("partial_dtype is ", partial, "; for ", problem.dtype, " it must be ", sum,
                     sum == problem.dtype || is_int8 ? "" : concat(" or ", problem.dtype));
  }
  problem.partial_dtype = partial;
  problem.out_dtype = problem.out_dtype.value_or(is_int8 ? sum : problem.dtype);
  check_out_dtype(problem.dtype, *problem.out_dtype);
  return problem;
}

}  // namespace tilemul
