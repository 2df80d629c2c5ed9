#include <mkl_spblas.h>

#include <memory>
#include <vector>

#include "contender.hpp"

namespace {

template <class T>
struct Calls;

template <>
struct Calls<float> {
  static constexpr auto kCreateCsr = mkl_sparse_s_create_csr;
  static constexpr auto kCreateBsr = mkl_sparse_s_create_bsr;
  static constexpr auto kTimesVector = mkl_sparse_s_mv;
  static constexpr auto kTimesMatrix = mkl_sparse_s_mm;
};

template <>
struct Calls<double> {
  static constexpr auto kCreateCsr = mkl_sparse_d_create_csr;
  static constexpr auto kCreateBsr = mkl_sparse_d_create_bsr;
  static constexpr auto kTimesVector = mkl_sparse_d_mv;
  static constexpr auto kTimesMatrix = mkl_sparse_d_mm;
};

template <class T>
class Matrix {
 public:
  explicit Matrix(const Operands& o)
      : o_(o),
        indptr_(o.indptr, o.indptr + o.rows / o.block + 1),
        indices_(o.indices, o.indices + indptr_.back()),
        values_(static_cast<T*>(o.values),
                static_cast<T*>(o.values) + indices_.size() * o.block * o.block) {
    // x·Wᵀ has column-major operands, for which MKL needs 1-based indices and column-major blocks.
    if (by_columns()) turn_to_columns();
    const auto base = by_columns() ? SPARSE_INDEX_BASE_ONE : SPARSE_INDEX_BASE_ZERO;
    if (o.block == 1) {
      Calls<T>::kCreateCsr(&handle_, base, o.rows, o.cols, indptr_.data(), indptr_.data() + 1,
                           indices_.data(), values_.data());
    } else {
      Calls<T>::kCreateBsr(&handle_, base, layout(), o.rows / o.block, o.cols / o.block, o.block,
                           indptr_.data(), indptr_.data() + 1, indices_.data(), values_.data());
    }
    if (o.size == 1) {
      mkl_sparse_set_mv_hint(handle_, kPlain, kGeneral, kExpectedCalls);
    } else {
      mkl_sparse_set_mm_hint(handle_, kPlain, kGeneral, layout(), o.size, kExpectedCalls);
    }
    mkl_sparse_optimize(handle_);
  }
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  ~Matrix() { mkl_sparse_destroy(handle_); }

  sparse_status_t multiply() {
    const T* x = static_cast<T*>(o_.x);
    T* out = static_cast<T*>(o_.out);
    if (o_.size == 1) return Calls<T>::kTimesVector(kPlain, 1, handle_, kGeneral, x, 0, out);
    return Calls<T>::kTimesMatrix(kPlain, 1, handle_, kGeneral, layout(), x, o_.size,
                                  by_columns() ? o_.cols : o_.size, 0, out,
                                  by_columns() ? o_.rows : o_.size);
  }

 private:
  static constexpr auto kPlain = SPARSE_OPERATION_NON_TRANSPOSE;
  static constexpr matrix_descr kGeneral{SPARSE_MATRIX_TYPE_GENERAL, SPARSE_FILL_MODE_FULL,
                                         SPARSE_DIAG_NON_UNIT};
  static constexpr int kExpectedCalls = 100000;

  [[nodiscard]] bool by_columns() const { return o_.dense_first != 0 && o_.size > 1; }
  [[nodiscard]] sparse_layout_t layout() const {
    return by_columns() ? SPARSE_LAYOUT_COLUMN_MAJOR : SPARSE_LAYOUT_ROW_MAJOR;
  }

  void turn_to_columns() {
    for (int& index : indptr_) ++index;
    for (int& index : indices_) ++index;
    const std::size_t side = o_.block;
    for (std::size_t first = 0; first < values_.size(); first += side * side) {
      for (std::size_t i = 0; i < side; ++i) {
        for (std::size_t j = 0; j < i; ++j)
          std::swap(values_[first + i * side + j], values_[first + j * side + i]);
      }
    }
  }

  Operands o_;
  std::vector<int> indptr_;
  std::vector<int> indices_;
  std::vector<T> values_;
  sparse_matrix_t handle_ = nullptr;
};

template <class T>
Product* make(const Operands& operands) {
  const auto matrix = std::make_shared<Matrix<T>>(operands);
  if (matrix->multiply() != SPARSE_STATUS_SUCCESS) return nullptr;
  return new Product([matrix] { matrix->multiply(); });
}

}  // namespace

Product* make_mkl(const Operands* operands) {
  return operands->dtype == 0 ? make<double>(*operands) : make<float>(*operands);
}
