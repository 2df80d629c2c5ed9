#include "support/tensor.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "support/reference.hpp"

namespace tilemul::test {
namespace {

// A NaN in every element type.
constexpr std::byte kGapByte{0xff};

Dims strides_for(const Dims& shape, Strides kind) {
  Dims strides = shape;
  Index stride = kind == Strides::every_other ? 2 : 1;
  const int rank = shape.size();
  for (int back = 1; back <= rank; ++back) {
    const bool swaps = kind == Strides::column_major && rank >= 2 && back <= 2;
    const int axis = rank - (swaps ? 3 - back : back);
    strides[axis] = kind == Strides::reversed ? -stride : stride;
    stride *= std::max<Index>(shape[axis], 1) + (kind == Strides::padded ? 3 : 0);
    if (kind == Strides::aligned_rows) stride = round_up(stride, 8);
  }
  if (kind == Strides::one_column) strides[-1] = 0;
  if (kind == Strides::one_row && rank >= 2) strides[-2] = 0;
  return strides;
}

template <class Body>
void for_each_offset(const ConstView& view, const Body& body) {
  const Index count = view.shape.product();
  const Index width = view.rank() == 0 ? 1 : view.shape[-1];
  const Index step = view.rank() == 0 ? 0 : view.strides[-1];
  for (Index first = 0; first < count; first += width) {
    const Index offset = strided_offset(first, view.shape, view.strides);
    for (Index i = 0; i < width; ++i) body(offset + i * step);
  }
}

}  // namespace

Index uniform(Random& random, Index least, Index most) {
  return least + static_cast<Index>(random() % static_cast<std::uint64_t>(most - least + 1));
}

Pattern with_random_masks(const Pattern& pattern, Random& random) {
  const double partial = pick(random, std::array{0.1, 0.5, 1.0});
  const double absent = pick(random, std::array{0.02, 0.3, 0.9});
  std::vector<bool> present;
  for (Index block = 0; block < pattern.num_blocks(); ++block) {
    const bool is_partial = chance(random, partial);
    for (Index at = 0; at < pattern.block().area(); ++at)
      present.push_back(!is_partial || !chance(random, absent));
  }
  return masked_to(pattern, present);
}

bool chance(Random& random, double probability) {
  return static_cast<double>(uniform(random, 0, 999)) < probability * 1000;
}

std::vector<double> elements_of(const ConstView& view) {
  std::vector<double> values;
  values.reserve(view.shape.product());
  visit_dtype(view.dtype, [&]<class T>(T) {
    for_each_offset(view, [&](Index offset) {
      values.push_back(widen(static_cast<const T*>(view.data)[offset]));
    });
  });
  return values;
}

Tensor::Tensor(DType dtype, const Dims& shape, Strides strides)
    : view_(nullptr, dtype, shape, strides_for(shape, strides)) {
  Index lowest = 0;
  Index highest = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Index reach = std::max<Index>(shape[axis] - 1, 0) * view_.strides[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  extent_ = shape.product() == 0 ? 0 : highest - lowest + 1;
  if (strides == Strides::aligned_rows) extent_ = round_up(extent_, 8);
  const Index bytes = extent_ * size_of(dtype);
  const Index page = sysconf(_SC_PAGESIZE);
  const Index mapped = round_up(bytes, page) + 2 * page;
  void* pages = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  memory_.reset(static_cast<std::byte*>(pages),
                [mapped](std::byte* first) { munmap(first, mapped); });
  mprotect(memory_.get(), page, PROT_NONE);
  mprotect(memory_.get() + mapped - page, page, PROT_NONE);
  start_ = memory_.get() + (strides == Strides::reversed ? page : mapped - page - bytes);
  std::fill_n(start_, bytes, kGapByte);
  view_.data = start_ - (extent_ == 0 ? 0 : lowest * size_of(dtype));
}

Tensor::Tensor(DType dtype, const Dims& shape, const std::vector<double>& values)
    : Tensor(dtype, shape) {
  for (Index i = 0; i < shape.product(); ++i) set(i, values.at(values.size() == 1 ? 0 : i));
}

void Tensor::set(Index position, double value) const {
  visit_dtype(view_.dtype, [&]<class T>(T) {
    static_cast<T*>(view_.data)[strided_offset(position, view_.shape, view_.strides)] =
        convert<T>(value);
  });
}

void Tensor::randomize(Random& random) const {
  visit_dtype(view_.dtype, [&]<class T>(T) {
    for_each_offset(view_, [&](Index offset) {
      static_cast<T*>(view_.data)[offset] =
          convert<T>(static_cast<double>(random() >> 11) * 0x1p-52 - 1);
    });
  });
}

bool Tensor::gaps_are_untouched() const {
  const Index size = size_of(view_.dtype);
  std::vector<std::byte> copy(start_, start_ + extent_ * size);
  const Index origin = static_cast<std::byte*>(view_.data) - start_;
  for_each_offset(view_, [&](Index offset) {
    std::fill_n(copy.begin() + origin + offset * size, size, kGapByte);
  });
  return std::count(copy.begin(), copy.end(), kGapByte) == std::ssize(copy);
}

}  // namespace tilemul::test
