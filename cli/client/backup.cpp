// `lorafleet backup` and `restore`.
#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <memory>

#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"

namespace lorafleet::cli::client {
namespace {

const std::string& file_of(const Options& options) {
  options.require(options.operands.size() == 1 && !options.operands.front().empty(), "one FILE");
  return options.operands.front();
}

// The notes that the scheduler wrote in place of what was damaged.
std::vector<std::string> left_out_of(const std::string& backup) {
  constexpr size_t kBlockBytes = 16 << 10;
  const std::unique_ptr<archive, int (*)(archive*)> tar(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(tar.get());
  archive_read_open_filename(tar.get(), backup.c_str(), kBlockBytes);
  std::vector<std::string> notes;
  for (archive_entry* entry = nullptr; archive_read_next_header(tar.get(), &entry) == ARCHIVE_OK;) {
    if (!std::string_view(archive_entry_pathname(entry)).starts_with("left-out/")) continue;
    std::string& note = notes.emplace_back(archive_entry_size(entry), '\0');
    archive_read_data(tar.get(), note.data(), note.size());
  }
  return notes;
}

void warn_of(const std::vector<std::string>& left_out) {
  for (const std::string& note : left_out)
    fmt::print(stderr, "lorafleet: warning: the backup leaves out {}\n", one_line(note));
}

}  // namespace

Exit backup(const Options& options) {
  const std::string& file = file_of(options);
  const uint64_t bytes = sdk::Client(options.server).backup(file, ProgressLine("Backing up").bytes());
  const std::vector<std::string> left_out = left_out_of(file);
  warn_of(left_out);
  if (options.json) {
    print_output("{{\"file\":{},\"bytes\":{},\"left_out\":{}}}\n", json_text(file), bytes,
                 json_list(left_out));
  } else {
    print_output("{} holds the adapters, jobs and usage: {}\n", one_line(file), format_bytes(bytes));
  }
  return Exit::kDone;
}

Exit restore(const Options& options) {
  const sdk::Restored result =
      sdk::Client(options.server)
          .restore(file_of(options), {.replace = options.replace}, ProgressLine("Restoring").bytes());
  warn_of(result.left_out);
  if (options.json) {
    print_output("{}\n", result.json);
  } else {
    print_output("{} restored, {} unchanged\n", counted(result.restored.size(), "adapter"),
                 result.unchanged.size());
  }
  return Exit::kDone;
}

}  // namespace lorafleet::cli::client
