// Stops at a limit, since a path such as /dev/zero has no end.
#include "config/text_file.h"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "config/values.h"

namespace lorafleet::config {

std::string read_settings_file(const std::filesystem::path& path, std::string_view what) {
  constexpr size_t kMaxBytes = size_t{16} << 20;
  const std::string name = fmt::format("{} {}", what, path.string());
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> chunk; file && text.size() <= kMaxBytes;) {
    file.read(chunk.data(), chunk.size());
    text.append(chunk.data(), file.gcount());
  }
  if (text.size() > kMaxBytes) throw InputError(fmt::format("{} is over {}", name, format_size(kMaxBytes)));
  if (!file.eof()) throw InputError(fmt::format("cannot read {}: {}", name, std::strerror(errno)));
  return std::string(as_text(text, name));
}

}  // namespace lorafleet::config
