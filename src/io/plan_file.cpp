#include "io/plan_file.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "support/messages.hpp"

namespace tilemul {
namespace {

constexpr std::string_view kMagic = "tilemul plan\n";
// Version 2 adds the masks at the end. A plan without any is written as version 1.
constexpr Index kVersion = 2;
// A CUDA plan stores this in the field for the instruction set.
constexpr std::string_view kCuda = "cuda";

// The fields of a saved Pattern, Problem and target, as plain data that the reader can fill in.
struct Recipe {
  Shape shape;
  Shape block;
  std::optional<Index> groups;
  std::vector<Index> indptr;
  std::vector<std::int32_t> indices;
  std::string op;
  Index size = 0;
  std::string dtype;
  std::string out_dtype;
  std::string partial_dtype;
  int transpose = 0;
  std::string keep;
  int tiles = 0;
  std::optional<std::string> isa;
};

// The format: the fields of each record, in order, for writing and reading alike.
template <class T>
auto fields_of(T& r) {
  using Record = std::remove_const_t<T>;
  if constexpr (std::same_as<Record, Shape>) {
    return std::tie(r.rows, r.cols);
  } else if constexpr (std::same_as<Record, Range>) {
    return std::tie(r.begin, r.end);
  } else if constexpr (std::same_as<Record, Recipe>) {
    return std::tie(r.shape, r.block, r.groups, r.indptr, r.indices, r.op, r.size, r.dtype,
                    r.out_dtype, r.partial_dtype, r.transpose, r.keep, r.tiles, r.isa);
  } else if constexpr (std::same_as<Record, Chip>) {
    return std::tie(r.name, r.tile_bytes, r.clock_hz, r.float32_macs, r.half_macs,
                    r.exchange_bytes_per_cycle, r.bus_tiles);
  } else if constexpr (std::same_as<Record, Task>) {
    return std::tie(r.blocks, r.pieces, r.tile, r.pass, r.sink);
  } else if constexpr (std::same_as<Record, Reduction>) {
    return std::tie(r.outputs, r.pieces, r.sources, r.tile, r.pass, r.sink);
  } else {
    return std::tie(r.tiles, r.passes, r.grain, r.order, r.boundaries, r.tasks, r.reductions,
                    r.sources, r.homes);
  }
}

class Writer {
 public:
  std::string finish() { return std::move(bytes_ += plan_checksum(bytes_)); }

  template <class T>
  void put(const T& value) {
    if constexpr (std::same_as<T, double>) {
      put(std::bit_cast<std::uint64_t>(value));
    } else if constexpr (std::is_scalar_v<T>) {
      auto rest = static_cast<std::uint64_t>(value);
      for (; rest > 0x7F; rest >>= 7) bytes_ += static_cast<char>(rest | 0x80);
      bytes_ += static_cast<char>(rest);
    } else {
      std::apply([&](const auto&... fields) { (put(fields), ...); }, fields_of(value));
    }
  }

  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }

  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

  template <class T>
  void put(const std::vector<T>& list) {
    put(list.size());
    for (const T& item : list) put(item);
  }

  void put(const Details& details) {
    put(details.size());
    for (const auto& [key, detail] : details) {
      put(key);
      put(detail.index());
      std::visit([&](const auto& value) { put(value); }, detail);
    }
  }

 private:
  std::string bytes_{kMagic};
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

  void expect_end() const {
    if (!rest_.empty()) fail<FileError>(rest_.size(), " bytes follow the end of the plan");
  }

 private:
  std::uint64_t number(std::uint64_t most) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(take(1)[0]);
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte > 0x7F) continue;
      if (value > most) fail<FileError>("it holds ", value, " where the most is ", most);
      return value;
    }
    fail<FileError>("it holds a number of more than 64 bits");
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) fail<FileError>("it ends in the middle of the plan");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  // Reads the length of a list. Every item takes at least a byte, which bounds the length.
  std::size_t count() { return number(rest_.size()); }

  template <class T>
  void get(T& value) {
    if constexpr (std::same_as<T, double>) {
      value = std::bit_cast<double>(next<std::uint64_t>());
      if (!std::isfinite(value)) fail<FileError>("it holds ", value, " where a number belongs");
    } else if constexpr (std::same_as<T, Sink>) {
      value = static_cast<Sink>(number(static_cast<int>(Sink::partial)));
    } else if constexpr (std::is_signed_v<T>) {
      const auto wide = static_cast<Index>(next<std::uint64_t>());
      if (!std::in_range<T>(wide)) fail<FileError>("it holds ", wide, ", which is out of range");
      value = static_cast<T>(wide);
    } else if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(number(std::numeric_limits<T>::max()));
    } else {
      std::apply([&](auto&... fields) { (get(fields), ...); }, fields_of(value));
    }
  }

  void get(std::string& text) {
    text = take(count());
    if (!is_printable(text)) fail<FileError>("it holds the unprintable name ", quote(text));
  }

  template <class T>
  void get(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }

  template <class T>
  void get(std::vector<T>& list) {
    for (std::size_t left = count(); left > 0; --left) list.push_back(next<T>());
  }

  void get(Details& details) {
    const std::array<Detail, 4> kinds{Index{}, double{}, std::string(), std::vector<Index>()};
    for (std::size_t left = count(); left > 0; --left) {
      Detail& detail = details[next<std::string>()];
      detail = kinds[number(kinds.size() - 1)];
      std::visit([&](auto& value) { get(value); }, detail);
    }
  }

  std::string_view rest_;
};

Recipe recipe_of(const SavedPlan& plan) {
  const Problem& problem = plan.problem;
  const Pattern& pattern = problem.pattern;
  const auto text = [](auto value) { return std::string(name(value)); };
  auto isa = plan.isa ? std::optional(text(*plan.isa)) : std::nullopt;
  if (plan.for_cuda) isa = kCuda;
  return {pattern.shape(),
          pattern.block(),
          pattern.groups(),
          {pattern.indptr().begin(), pattern.indptr().end()},
          {pattern.indices().begin(), pattern.indices().end()},
          text(problem.op),
          problem.size,
          text(problem.dtype),
          text(problem.out_dtype.value_or(problem.dtype)),
          text(problem.partial_dtype.value_or(sum_type(problem.dtype))),
          problem.transpose ? 1 : 0,
          text(problem.keep),
          plan.tiles,
          isa};
}

Problem problem_of(Recipe& recipe) {
  return {parse_op(recipe.op),
          Pattern::from_bsr(std::move(recipe.indptr), std::move(recipe.indices), recipe.block,
                            recipe.shape, recipe.groups),
          recipe.size,
          parse_dtype(recipe.dtype),
          recipe.transpose != 0,
          parse_dtype(recipe.out_dtype),
          parse_dtype(recipe.partial_dtype),
          parse_keep(recipe.keep)};
}

}  // namespace

// FNV-1a, stored lowest byte first. Changing any one byte changes the checksum.
std::string plan_checksum(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  std::string sum;
  for (; sum.size() < kPlanChecksumBytes; hash >>= 8) sum += static_cast<char>(hash & 0xFF);
  return sum;
}

std::string encode_plan(const SavedPlan& plan) {
  Writer writer;
  const auto masks = plan.problem.pattern.masks();
  writer.put(masks.empty() ? 1 : kVersion);
  writer.put(recipe_of(plan));
  writer.put(plan.chip);
  writer.put(plan.planned.schedule);
  writer.put(plan.planned.method);
  writer.put(all_details(plan.planned));
  if (!masks.empty()) writer.put(std::vector(masks.begin(), masks.end()));
  return writer.finish();
}

SavedPlan decode_plan(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    fail<FileError>("it is no saved plan: it ",
                    bytes.empty() ? "is empty" : "starts with " + quote(bytes));
  }
  const std::string_view body =
      bytes.substr(0, std::max(kMagic.size(), bytes.size() - kPlanChecksumBytes));
  Reader reader(body.substr(kMagic.size()));
  // The version is checked first, since a later version may use another checksum.
  const auto version = reader.next<Index>();
  if (version < 1 || version > kVersion) {
    fail<FileError>("its format version is ", version, ", but this release reads versions 1 to ",
                    kVersion, version > kVersion ? "; a newer tilemul may read it" : "");
  }
  if (bytes.substr(body.size()) != plan_checksum(body)) {
    fail<FileError>("its checksum is wrong: it was cut short, damaged or edited");
  }
  auto recipe = reader.next<Recipe>();
  const bool for_cuda = recipe.isa == kCuda;
  SavedPlan plan{problem_of(recipe),
                 recipe.tiles,
                 recipe.isa && !for_cuda ? std::optional(parse_isa(*recipe.isa)) : std::nullopt,
                 reader.next<std::optional<Chip>>(),
                 {reader.next<Schedule>(), reader.next<std::string>(), reader.next<Details>()},
                 for_cuda};
  Pattern& pattern = plan.problem.pattern;
  if (version > 1) pattern = pattern.with_masks(reader.next<std::vector<std::uint64_t>>());
  reader.expect_end();
  take_measured_from_details(plan.planned);
  return plan;
}

}  // namespace tilemul
