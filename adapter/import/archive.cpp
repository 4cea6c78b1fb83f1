// Reads with libarchive, in two passes: one lists, so that the second writes only what was chosen.
#include "adapter/import/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <memory>

#include "adapter/import/import.h"
#include "base/descriptor.h"
#include "base/json.h"
#include "base/signature.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxEntries = 50'000;
constexpr size_t kMaxPathBytes = 1024;
constexpr size_t kMaxBytesOfPaths = 8 << 20;
constexpr int kMaxLinksInARow = 8;
constexpr int64_t kTarBlockBytes = 512;
// A compressed tar unpacks even what is skipped. Optimizer states hardly compress, so this leaves room for
// them.
constexpr uint64_t kSkippedBytesPerByte = 4;

// libarchive converts names to the thread's character set, and loses those that it cannot.
class Utf8Names {
 public:
  Utf8Names() : locale_(::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), before_(::uselocale(locale_)) {}
  Utf8Names(const Utf8Names&) = delete;
  Utf8Names& operator=(const Utf8Names&) = delete;
  ~Utf8Names() {
    ::uselocale(before_);
    if (locale_ != nullptr) ::freelocale(locale_);
  }

 private:
  locale_t locale_;
  locale_t before_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : handle_(archive_read_new(), archive_read_free) {
    refuse_placeholder(bytes);
    // Named one by one, since some of the others run programs.
    for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                               archive_read_support_filter_xz, archive_read_support_filter_zstd,
                               archive_read_support_format_tar, archive_read_support_format_zip_seekable}) {
      support(handle_.get());
    }
    archive_read_set_format_option(handle_.get(), "zip", "mac-ext", nullptr);
    if (archive_read_open_memory(handle_.get(), bytes.data(), bytes.size()) == ARCHIVE_OK) return;
    const std::string_view text = characters_of(bytes);
    if (text.starts_with("PK")) throw InputError("the zip archive is cut short: its directory is missing");
    if (!reason().starts_with("Unrecognized")) fail();
    throw InputError(
        "the file is neither a tar nor a zip archive; give the adapter's whole folder, or pack it");
  }

  archive_entry* next() {  // nullptr at the end.
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(handle_.get(), &entry);
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN && status != ARCHIVE_EOF) fail();
    if (status != ARCHIVE_EOF) return entry;
    // libarchive reports no error for a tar that is cut off between two entries.
    if (!is_zip() && position() - archive_read_header_position(handle_.get()) < kTarBlockBytes)
      throw InputError("the archive is cut short: it lacks the blocks that end a tar");
    return nullptr;
  }

  size_t read(std::span<std::byte> buffer) {
    const la_ssize_t size = archive_read_data(handle_.get(), buffer.data(), buffer.size());
    if (size < 0) fail();
    return size;
  }

  bool is_zip() const {
    return (archive_format(handle_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_ZIP;
  }
  bool is_compressed() const { return archive_filter_count(handle_.get()) > 1; }
  int64_t position() const { return archive_filter_bytes(handle_.get(), 0); }  // After decompression.

 private:
  std::string reason() const {
    const char* text = archive_error_string(handle_.get());
    return text != nullptr ? text : "it cannot be read";
  }
  [[noreturn]] void fail() const {
    throw InputError(fmt::format("the archive is damaged or cut short: {}", in_quotes(reason())));
  }

  Utf8Names names_;
  std::unique_ptr<archive, int (*)(archive*)> handle_;
};

// Relative to the archive's top; nothing if it leaves the archive.
std::optional<std::string> path_inside(const fs::path& folder, std::string path) {
  std::ranges::replace(path, '\\', '/');
  const fs::path plain = (folder / path).lexically_normal();
  const bool has_drive = path.size() > 2 && path[1] == ':' && path[2] == '/';
  if (plain.empty() || plain.is_absolute() || has_drive || *plain.begin() == "..") return std::nullopt;
  return plain.string();
}

std::string path_of(archive_entry* entry) {
  const char* name = archive_entry_pathname(entry);
  if (name == nullptr || std::string_view(name).size() > kMaxPathBytes)
    throw InputError("the archive has an entry whose name is unreadable or too long");
  const std::optional<std::string> path = path_inside(".", name);
  if (!path) throw InputError(fmt::format("the path {} leaves the archive", in_quotes(name)));
  return *path;
}

std::string link_of(archive_entry* entry, const std::string& path) {
  const char* hard = archive_entry_hardlink(entry);
  const char* target = hard != nullptr ? hard : archive_entry_symlink(entry);
  if (target == nullptr) return "";
  const std::string_view text(target);
  const std::optional<std::string> inside =
      text.size() > kMaxPathBytes ? std::nullopt
                                  : path_inside(hard != nullptr ? "." : fs::path(path).parent_path(), target);
  if (inside) return *inside;
  throw InputError(fmt::format("the link {} leaves the archive, for {}; pack the files themselves (tar -h)",
                               in_quotes(path), in_quotes(text)));
}

[[noreturn]] void refuse_size(uint64_t max_bytes) {
  throw AdapterTooLargeError(
      fmt::format("the archive unpacks to over the limit of {} bytes (--max-adapter-bytes)", max_bytes));
}

[[noreturn]] void fail_to_write(const fs::path& path) {
  throw fs::filesystem_error("cannot unpack the archive", path,
                             std::error_code(errno, std::generic_category()));
}

void write_all(const Descriptor& file, std::span<const std::byte> bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(path);
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
  }
}

}  // namespace

Archive::Archive(const fs::path& file, uint64_t max_bytes) : file_(file), max_bytes_(max_bytes) {
  Reader reader(file_.bytes());
  size_t bytes_of_paths = 0;
  const uint64_t allowance = file_.bytes().size() * kSkippedBytesPerByte + kMaxEntries * kTarBlockBytes;
  for (size_t index = 0; archive_entry* header = reader.next(); ++index) {
    if (index == kMaxEntries) throw InputError(fmt::format("the archive has over {} entries", kMaxEntries));
    const std::string path = path_of(header);
    Entry entry{index, static_cast<uint64_t>(std::max<int64_t>(archive_entry_size(header), 0)),
                link_of(header, path)};
    if (bytes_of_paths += path.size(); bytes_of_paths > kMaxBytesOfPaths)
      throw InputError("the archive has too many long paths");
    const uint64_t end = reader.position() + entry.size;
    if (reader.is_compressed() && end > allowance && end - allowance > max_bytes_) refuse_size(max_bytes_);
    if (archive_entry_filetype(header) == AE_IFDIR) continue;
    entry.is_special = entry.link.empty() && archive_entry_filetype(header) != AE_IFREG;
    const auto [place, is_new] = entries_.try_emplace(path, entry);
    // tar writes a file that it was given twice as a link to itself.
    place->second.is_repeated |= !is_new && entry.link != path;
  }
}

const Archive::Entry& Archive::content_of(const std::string& path) const {
  const std::string* name = &path;
  for (int links = 0; links <= kMaxLinksInARow; ++links) {
    const auto found = entries_.find(*name);
    if (found == entries_.end() || found->second.is_special) break;
    const Entry& entry = found->second;
    if (entry.is_repeated) throw InputError(fmt::format("the archive holds {} twice", in_quotes(*name)));
    if (entry.link.empty()) return entry;
    name = &entry.link;
  }
  throw InputError(
      fmt::format("{} in the archive is not a regular file, nor a link to one", in_quotes(path)));
}

std::vector<fs::path> Archive::extract(std::span<const std::string> paths, const fs::path& folder) const {
  std::vector<fs::path> files;
  std::map<size_t, fs::path> wanted;
  uint64_t left = max_bytes_;
  for (const std::string& path : paths) {
    const Entry& entry = content_of(path);
    if (entry.size > left) refuse_size(max_bytes_);
    left -= entry.size;
    files.push_back(wanted[entry.index] = folder / std::to_string(entry.index));
  }

  left = max_bytes_;  // Headers may lie.
  std::vector<std::byte> buffer(size_t{256} << 10);
  Reader reader(file_.bytes());
  for (size_t index = 0; !wanted.empty(); ++index) {
    archive_entry* header = reader.next();
    if (header == nullptr) throw InputError("the archive changed while it was read");
    const auto target = wanted.extract(index);
    if (target.empty()) continue;
    if (archive_entry_is_encrypted(header) != 0) throw InputError("the archive needs a password");
    const Descriptor file(::open(target.mapped().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.number() < 0) fail_to_write(target.mapped());
    while (const size_t size = reader.read(buffer)) {
      if (size > left) refuse_size(max_bytes_);
      left -= size;
      write_all(file, std::span(buffer).first(size), target.mapped());
    }
  }
  return files;
}

}  // namespace lorafleet::model
