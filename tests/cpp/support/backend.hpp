#pragma once

// The shared suite runs on whatever back ends its program is linked with: the CPU's instruction
// sets, a GPU, or the emulator of one.

#include <gtest/gtest.h>

#include <map>

#include "support/messages.hpp"
#include "support/tensor.hpp"

namespace tilemul::test {

struct Backend {
  std::string name;
  /// Makes a target with this many threads or multiprocessors. With few multiprocessors, even small
  /// shapes take the largest tiles.
  std::function<Target(int)> target;
  /// A long test runs one in this many of its cases. It is above 1 for the emulator.
  int thinning = 1;
};

std::vector<Backend> backends();
/// Copies between the host and a device, after all queued work has finished.
void copy_bytes(void* to, const void* from, Index bytes);

inline std::ostream& operator<<(std::ostream& stream, const Backend& backend) {
  return stream << backend.name;
}

/// Copies operands to where a target runs, with their strides, gaps and alignment.
class Mirror {
 public:
  explicit Mirror(const Target& target) : gpu_(target.gpu) {}

  View operator()(const View& view);
  ConstView operator()(const ConstView& view);
  View operator()(const Tensor& tensor) { return (*this)(tensor.view()); }
  BlockMatrix operator()(const BlockMatrix& matrix);
  Integers operator()(Integers integers);
  Epilogue operator()(Epilogue epilogue);
  AttentionOptions operator()(AttentionOptions options);
  template <class T>
  std::optional<T> operator()(const std::optional<T>& operand) {
    return operand ? std::optional<T>((*this)(*operand)) : std::nullopt;
  }

  /// Copies every writable operand back to the host.
  void copy_back() const;

 private:
  struct Copy {
    Array memory;
    std::byte* first;
    Index bytes;
    bool is_writable;
  };

  View mirrored(const ConstView& view, bool is_writable);

  std::optional<Gpu> gpu_;
  std::map<std::pair<std::byte*, Index>, Copy> copies_;
};

/// Calls body(a mirror), and brings its results back.
template <class Body>
void on(const Target& target, const Body& body) {
  Mirror there(target);
  body(there);
  there.copy_back();
}

/// Copies a matrix to the host. Its values must be contiguous.
BlockMatrix to_host(const BlockMatrix& matrix);

class OnEachBackend : public testing::TestWithParam<Backend> {
 protected:
  static Target target(int threads = 1) { return GetParam().target(threads); }
};

class OnEachBackendAndType : public testing::TestWithParam<std::tuple<Backend, DType>> {
 protected:
  static const Backend& backend() { return std::get<Backend>(GetParam()); }
  static Target target(int threads = 1) { return backend().target(threads); }
  static DType dtype() { return std::get<DType>(GetParam()); }
};

}  // namespace tilemul::test

#define TILEMUL_ON_EACH_BACKEND(Suite)                               \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(backends()), \
                           [](const auto& test) { return test.param.name; })

#define TILEMUL_ON_EACH_BACKEND_AND_TYPE(Suite)                                                  \
  INSTANTIATE_TEST_SUITE_P(                                                                      \
      On, Suite, testing::Combine(testing::ValuesIn(backends()), testing::ValuesIn(kAllDTypes)), \
      [](const auto& test) {                                                                     \
        return concat(std::get<Backend>(test.param), "_", name(std::get<DType>(test.param)));    \
      })
