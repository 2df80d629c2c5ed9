#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "cuda/runtime/runtime.hpp"
#include "support/numbers.hpp"

namespace tilemul::cuda {

/// Lists of indices, uploaded together and once for each device that uses them.
class Resident {
 public:
  template <class T>
  struct List {
    Index offset = 0;

    /// `base` is the address that on() returned.
    [[nodiscard]] const T* at(const std::byte* base) const {
      return reinterpret_cast<const T*>(base + offset);
    }
  };

  /// All lists must be added before the first call of on().
  template <class T>
  List<T> add(const std::vector<T>& list) {
    const auto bytes = std::as_bytes(std::span(list));
    const Index offset = round_up(std::ssize(host_), alignof(T));
    host_.resize(offset);
    host_.insert(host_.end(), bytes.begin(), bytes.end());
    return {offset};
  }

  [[nodiscard]] std::size_t bytes() const { return host_.size(); }
  [[nodiscard]] const std::byte* on(int device, bool for_graph = false) const;
  [[nodiscard]] const std::byte* on(const Stream& stream) const {
    return on(stream.gpu().device, stream.is_capturing());
  }

 private:
  struct Copy {
    std::shared_ptr<void> memory;
    bool is_kept = false;
  };

  std::vector<std::byte> host_;
  mutable std::mutex mutex_;
  mutable std::map<int, Copy> copies_;
};

/// Converts to the 32 bits that an index has on a GPU. Throws if the number is too large.
std::int32_t narrow(Index number);

}  // namespace tilemul::cuda
