#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace tilemul {

/// The base of every error that the library raises, apart from std::bad_alloc.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Operands whose shapes do not fit each other, or a size beyond the library's limits.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// An element type that is not supported, or not the one that was planned.
class DTypeError : public Error {
 public:
  using Error::Error;
};

/// Indices that describe no pattern, or a pattern other than the planned one.
class PatternError : public Error {
 public:
  using Error::Error;
};

/// An unknown or impossible option, or buffers that may not be used together.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A schedule that does not compute its problem exactly once.
class ScheduleError : public Error {
 public:
  using Error::Error;
};

/// A plan that does not fit the memory of its target's tiles.
class CapacityError : public Error {
 public:
  CapacityError(const std::string& message, std::int64_t needed_bytes)
      : Error(message), needed_bytes_(needed_bytes) {}

  /// The memory that each tile needs for the same request to succeed.
  [[nodiscard]] std::int64_t needed_bytes() const { return needed_bytes_; }

 private:
  std::int64_t needed_bytes_;
};

/// CUDA is missing, or one of its calls failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A file that cannot be opened, understood or written.
class FileError : public Error {
 public:
  using Error::Error;
};

}  // namespace tilemul
