// Splits an input into files.
#include "tests/fuzz/input.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <span>

namespace lorafleet::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparator = "\n====\n";

struct TemporaryFolder {
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "lorafleet-fuzz-XXXXXX";
    invariant(::mkdtemp(pattern.data()) != nullptr, "a temporary folder can be made");
    path = pattern;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    remove_all(path, ignored);
  }

  fs::path path;
};

}  // namespace

Files split_files(const uint8_t* data, size_t size) {
  Files files;
  for (std::string_view rest(reinterpret_cast<const char*>(data), size); !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), part.size() + kSeparator.size()));
    const size_t line_end = part.find('\n');
    if (line_end == std::string_view::npos) continue;
    const std::span<const std::byte> content = std::as_bytes(std::span(part).subspan(line_end + 1));
    files.try_emplace(std::string(part.substr(0, line_end)), content.begin(), content.end());
  }
  return files;
}

std::string_view text_of(const Files& files, const std::string& name) {
  const auto file = files.find(name);
  if (file == files.end()) return "";
  return {reinterpret_cast<const char*>(file->second.data()), file->second.size()};
}

const fs::path& write_folder(const Files& files, const std::vector<std::string>& names) {
  static const TemporaryFolder folder;
  for (const auto& entry : fs::directory_iterator(folder.path)) remove_all(entry.path());
  for (const std::string& name : names) {
    if (files.contains(name)) std::ofstream(folder.path / name, std::ios::binary) << text_of(files, name);
  }
  return folder.path;
}

void note_refusal(const InputError& error) {
  static const bool is_shown = std::getenv("LORAFLEET_FUZZ_REFUSALS") != nullptr;
  if (is_shown) std::printf("refused: %s\n", error.what());
}

}  // namespace lorafleet::fuzz
