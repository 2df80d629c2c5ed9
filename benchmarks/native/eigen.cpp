#include <Eigen/Dense>
#include <Eigen/Sparse>

#include "contender.hpp"

namespace {

template <class T>
Product* make(const Operands& o) {
  using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Columns = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::ColMajor>;
  using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;
  return new Product([o] {
    const Eigen::Map<const Eigen::SparseMatrix<T, Eigen::RowMajor>> w(
        o.rows, o.cols, o.indptr[o.rows], o.indptr, o.indices, static_cast<T*>(o.values));
    T* x = static_cast<T*>(o.x);
    T* out = static_cast<T*>(o.out);
    if (o.size == 1) {
      Eigen::Map<Vector>(out, o.rows).noalias() = w * Eigen::Map<Vector>(x, o.cols);
    } else if (o.dense_first != 0) {
      Eigen::Map<Columns>(out, o.rows, o.size).noalias() =
          w * Eigen::Map<Columns>(x, o.cols, o.size);
    } else {
      Eigen::Map<Rows>(out, o.rows, o.size).noalias() = w * Eigen::Map<Rows>(x, o.cols, o.size);
    }
  });
}

}  // namespace

Product* make_eigen(const Operands* operands) {
  if (operands->block != 1) return nullptr;
  return operands->dtype == 0 ? make<double>(*operands) : make<float>(*operands);
}
