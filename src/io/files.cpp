#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>

#include "io/formats.hpp"
#include "matrix/support.hpp"
#include "tilemul/block_choice.hpp"
#include "tilemul/io.hpp"

namespace tilemul {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_by_errno(const fs::path& path, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  fail<FileError>(path.string(), ": cannot ", action, " it: ", cause);
}

TextFormat format_of(const fs::path& path) {
  const std::string extension = lowered(path.extension().string());
  if (extension == ".mtx") return TextFormat::matrix_market;
  if (extension == ".smtx") return TextFormat::smtx;
  if (extension == ".txt") return TextFormat::mask;
  fail<FileError>(path.string(), ": the extension is ", quote(extension),
                  "; expected .mtx, .smtx or .txt");
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::vector<char> buffer(std::size_t{1} << 16);
  while (file.read(buffer.data(), std::ssize(buffer)).gcount() > 0)
    text.append(buffer.data(), file.gcount());
  if (!file.eof()) refuse_by_errno(path, "read");
  return text;
}

// A file beside its destination that disappears unless it is moved there.
class Draft {
 public:
  explicit Draft(const fs::path& destination)
      : path_(destination.parent_path() / concat(".tilemul-", std::random_device{}(), ".tmp")) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { ::unlink(path_.c_str()); }

  [[nodiscard]] const fs::path& path() const { return path_; }

  [[nodiscard]] bool move_to(const fs::path& destination) const {
    const int descriptor = ::open(path_.c_str(), O_WRONLY);  // NOLINT(*-vararg)
    if (descriptor < 0) return false;
    const bool synced = ::fsync(descriptor) == 0;
    ::close(descriptor);
    std::error_code ignored;
    if (const fs::file_status old = fs::status(destination, ignored); fs::is_regular_file(old)) {
      fs::permissions(path_, old.permissions(), ignored);
    }
    return synced && ::rename(path_.c_str(), destination.c_str()) == 0;
  }

 private:
  fs::path path_;
};

}  // namespace

BlockMatrix parse(std::string_view text, TextFormat format, std::string_view source,
                  const ReadOptions& options) {
  if (format == TextFormat::mask) {
    if (!options.block)
      fail<FileError>(source, ": mask text does not say its block; give one explicitly");
    return BlockMatrix::ones(parse_mask(text, source, *options.block), options.dtype);
  }
  const Entries entries =
      (format == TextFormat::smtx ? parse_smtx : parse_matrix_market)(text, source);
  const Shape block =
      options.block ? *options.block : choose_block(entries, {options.dtype, options.size});
  return BlockMatrix::from_entries(entries, block, options.dtype);
}

void write(std::ostream& stream, const BlockMatrix& matrix, TextFormat format) {
  constexpr std::array kWriters{write_matrix_market, write_smtx, write_mask};
  kWriters.at(static_cast<std::size_t>(format))(stream, matrix);
}

BlockMatrix read(const fs::path& path, const ReadOptions& options) {
  const TextFormat format = format_of(path);
  return parse(contents_of(path), format, path.string(), options);
}

void write(const fs::path& path, const BlockMatrix& matrix) {
  const TextFormat format = format_of(path);
  // Through a link, the file that it points to is replaced.
  std::error_code error;
  fs::path destination = fs::weakly_canonical(path, error);
  if (error) destination = path;
  const Draft draft(destination);
  std::ofstream file(draft.path(), std::ios::binary);
  if (file) {
    write(file, matrix, format);
    file.close();
  }
  if (!file || !draft.move_to(destination)) refuse_by_errno(path, "write");
}

}  // namespace tilemul
