#pragma once

// What native.py and the C++ contenders exchange. Each make_* function returns a prepared product,
// or null if its library cannot run the case.

#include <cstdint>
#include <functional>

/// A matrix in block rows, and two row-major dense operands. The arrays outlive the product.
struct Operands {
  std::int32_t rows;
  std::int32_t cols;
  /// A block's height and width. Peers get only square ones.
  std::int32_t block;
  std::int32_t block_cols;
  std::int32_t size;
  /// A tilemul::DType.
  std::int32_t dtype;
  /// x·Wᵀ rather than W·x.
  std::int32_t dense_first;
  std::int32_t threads;
  /// The masks of partial blocks are for tilemul. Peers multiply the zeros that fill them.
  std::int32_t mask_words;
  std::uint64_t* masks;
  std::int32_t* indptr;
  std::int32_t* indices;
  void* values;
  void* x;
  void* out;
};

using Product = std::function<void()>;

extern "C" {
Product* make_tilemul(const Operands* operands);
Product* make_measured(const Operands* operands);
Product* make_eigen(const Operands* operands);
Product* make_mkl(const Operands* operands);
Product* make_libxsmm(const Operands* operands);
Product* make_onednn(const Operands* operands);
Product* make_onednn_int8(const Operands* operands);
/// Reads the words on all threads, and returns their sum.
std::uint64_t read_words(const std::uint64_t* words, std::int64_t count);
void run_product(const Product* product);
void free_product(Product* product);
}
