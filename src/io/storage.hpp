#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <ostream>
#include <string>

namespace tilemul {

[[noreturn]] void refuse_by_errno(std::string_view source, std::string_view action);

std::ifstream open_to_read(const std::filesystem::path& path);

std::string contents_of(const std::filesystem::path& path);

/// Has `fill` write a file, which appears whole or not at all. If `path` is a symbolic link, the
/// file that it points to is replaced.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(std::ostream&)>& fill);

}  // namespace tilemul
