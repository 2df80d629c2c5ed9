// The matrices that Python's `write` saves as .safetensors: eight bytes with the length of a header
// in JSON, that header, and then the tensors' bytes, little-endian.

#include "io/safetensors.hpp"

#include "support/messages.hpp"

#ifdef TILEMUL_HAS_JSON
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "matrix/support.hpp"
#include "matrix/values.hpp"

namespace tilemul {
namespace {

using Json = nlohmann::json;
static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kFloatFormat = "tilemul.BlockMatrix";
constexpr std::string_view kInt8Format = "tilemul.QuantizedMatrix";
// In the order of DType.
constexpr std::array<std::string_view, 4> kFloatTypes{"F64", "F32", "F16", "BF16"};

// Checked here, since nlohmann/json would truncate a fraction, and wrap a huge number around.
Index integer(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() >> 62 != 0)
    fail<FileError>("it has a count that is no whole number from 0 to 2^62");
  return value.get<Index>();
}

Dims integers(const Json& list) {
  if (!list.is_array()) fail<FileError>("it has a ", list.type_name(), " where a list belongs");
  Dims values;
  for (const Json& value : list) values.push_back(integer(value));
  return values;
}

Shape two_integers(const Json& list) {
  const Dims values = integers(list);
  if (values.size() != 2) fail<FileError>("it has ", values, " where two numbers belong");
  return {values[0], values[1]};
}

class File {
 public:
  File(std::string_view bytes, std::string_view format) {
    std::uint64_t length = 0;
    if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
    if (bytes.size() < sizeof length || length > bytes.size() - sizeof length)
      fail<FileError>("it is no .safetensors file, or was cut short in its header");
    header_ = Json::parse(bytes.substr(sizeof length, length));
    data_ = bytes.substr(sizeof length + length);
    const auto found = header_.value("/__metadata__/format"_json_pointer, "");
    if (found != format) {
      fail<FileError>(found == kInt8Format ? "it holds an int8 matrix, which read_quantized reads"
                      : found == kFloatFormat ? "it holds a matrix of floats, which read reads"
                                              : "it is not a matrix saved by tilemul.write");
    }
    version_ = integer(field("version"));
    if (version_ < 1 || version_ > 3) {
      fail<FileError>("it has format version ", version_,
                      ", and this tilemul reads versions 1 to 3; a newer tilemul may read it");
    }
  }

  /// If true, the values have an extra last axis for the real and imaginary parts.
  [[nodiscard]] bool is_complex() const { return version_ == 3; }

  [[nodiscard]] Json field(const char* key) const {
    return Json::parse(header_.at("__metadata__").at(key).get<std::string>());
  }
  [[nodiscard]] std::string type_of(const char* tensor) const {
    return header_.at(tensor).at("dtype").get<std::string>();
  }
  [[nodiscard]] Dims shape_of(const char* tensor) const {
    return integers(header_.at(tensor).at("shape"));
  }

  [[nodiscard]] std::string_view bytes_of(const char* tensor, Index element_bytes) const {
    const auto [begin, end] = two_integers(header_.at(tensor).at("data_offsets"));
    if (begin > end || end > std::ssize(data_) ||
        end - begin != shape_of(tensor).product() * element_bytes) {
      fail<FileError>("it was cut short or damaged: ", tensor, " of shape ", shape_of(tensor),
                      " lies at bytes ", begin, " to ", end, " of ", data_.size());
    }
    return data_.substr(begin, end - begin);
  }

  template <class T>
  [[nodiscard]] std::vector<T> list(const char* tensor, std::string_view type) const {
    if (type_of(tensor) != type)
      fail<FileError>(tensor, " has type ", quote(type_of(tensor)), "; expected ", type);
    const std::string_view bytes = bytes_of(tensor, sizeof(T));
    std::vector<T> values(bytes.size() / sizeof(T));
    std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
    return values;
  }

  [[nodiscard]] Pattern pattern() const {
    const Json groups = field("groups");
    Pattern whole =
        Pattern::from_bsr(list<Index>("indptr", "I64"), list<std::int32_t>("indices", "I32"),
                          two_integers(field("block")), two_integers(field("shape")),
                          groups.is_null() ? std::nullopt : std::optional(integer(groups)));
    if (version_ == 1) return whole;
    const auto bytes = list<std::uint8_t>("masks", "U8");
    std::vector<std::uint64_t> words(ceil_div(std::ssize(bytes), sizeof(std::uint64_t)));
    std::ranges::copy(bytes, reinterpret_cast<std::uint8_t*>(words.data()));
    const Pattern masked = whole.with_masks(words);
    const bool is_cut = header_.at("__metadata__").contains("cut") && field("cut").get<bool>();
    return is_cut ? masked.triangle(parse_keep(field("keep").get<std::string>())) : masked;
  }

  template <class Matrix>
  [[nodiscard]] Matrix as_seen(const Matrix& stored) const {
    return field("transposed").get<bool>() ? stored.transposed() : stored;
  }

 private:
  Json header_;
  std::string_view data_;
  Index version_ = 0;
};

template <class Read>
auto naming(std::string_view source, const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    fail<FileError>(source, ": its header is damaged: ", quote(error.what()));
  } catch (const Error& error) {
    fail<FileError>(source, ": ", error.what());
  }
}

}  // namespace

BlockMatrix parse_safetensors(std::string_view bytes, std::string_view source) {
  return naming(source, [&] {
    const File file(bytes, kFloatFormat);
    const auto dtype = parse_name<DType>(file.type_of("values"), kFloatTypes, "type of values");
    const std::string_view stored = file.bytes_of("values", size_of(dtype));
    const Dims shape = file.shape_of("values");
    if (file.is_complex() && (size_of(dtype) < 4 || shape.size() == 0 || shape[-1] != 2))
      fail<FileError>("its complex values have shape ", shape, " in ", dtype,
                      "; expected pairs of float64 or float32");
    const Array values = file.is_complex() ? Array::uninitialized(promoted(dtype, DType::complex64),
                                                                  shape.without_last(1))
                                           : Array::uninitialized(dtype, shape);
    std::ranges::copy(stored, static_cast<char*>(values.view().data));
    return file.as_seen(BlockMatrix(file.pattern(), values));
  });
}

QuantizedMatrix parse_quantized(std::string_view bytes, std::string_view source) {
  return naming(source, [&] {
    const File file(bytes, kInt8Format);
    return file.as_seen(QuantizedMatrix(file.pattern(), file.list<std::int8_t>("values", "I8"),
                                        file.list<float>("scales", "F32")));
  });
}

}  // namespace tilemul
#else
namespace tilemul {
namespace {

[[noreturn]] void refuse(std::string_view source) {
  fail<FileError>(source,
                  ": this build reads no .safetensors; install nlohmann/json, and build it again");
}

}  // namespace

BlockMatrix parse_safetensors(std::string_view /*bytes*/, std::string_view source) {
  refuse(source);
}
QuantizedMatrix parse_quantized(std::string_view /*bytes*/, std::string_view source) {
  refuse(source);
}

}  // namespace tilemul
#endif
