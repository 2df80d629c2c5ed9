#include "io/storage.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <vector>

#include "support/messages.hpp"

namespace tilemul {
namespace {

namespace fs = std::filesystem;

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

void refuse_by_errno(std::string_view source, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  fail<FileError>(source, ": cannot ", action, " it: ", cause);
}

std::ifstream open_to_read(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse_by_errno(path.string(), "read");
  // libc++ would read a folder as an empty file.
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    errno = EISDIR;
    refuse_by_errno(path.string(), "read");
  }
  return file;
}

std::string contents_of(const fs::path& path) {
  std::ifstream file = open_to_read(path);
  std::string text;
  std::vector<char> buffer(std::size_t{1} << 16);
  while (file.read(buffer.data(), std::ssize(buffer)).gcount() > 0)
    text.append(buffer.data(), file.gcount());
  if (!file.eof()) refuse_by_errno(path.string(), "read");
  return text;
}

void replace_file(const fs::path& path, const std::function<void(std::ostream&)>& fill) {
  std::error_code error;
  fs::path destination = fs::weakly_canonical(path, error);
  if (error) destination = path;
  if (fs::is_other(destination, error)) {
    fail<FileError>(path.string(), ": it exists and is not a regular file");
  }
  const Draft draft(destination);
  std::ofstream file(draft.path(), std::ios::binary);
  if (file) {
    fill(file);
    file.close();
  }
  if (!file || !draft.move_to(destination)) refuse_by_errno(path.string(), "write");
}

}  // namespace tilemul
