// Lists the source, chooses the adapter's files by name, and only then reads or unpacks them.
#include "adapter/import/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "adapter/files.h"
#include "adapter/import/listing.h"
#include "adapter/import/nemo_export.h"
#include "base/mapped_file.h"
#include "formats/gguf/file.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

using Files = std::vector<ImportedFile>;

constexpr std::string_view kConcatenated = "concatenated";

bool has(const Files& files, std::string_view name) {
  return std::ranges::find(files, name, &ImportedFile::name) != files.end();
}

// Either a single .nemo or .gguf file, or the content.
std::vector<std::string> choose_names(const Names& names, const std::string& place) {
  std::vector<std::string> chosen;
  if (!has_weights(names)) {
    for (const std::string& name : names) {
      if (is_whole_adapter(name)) chosen.push_back(name);
    }
    if (chosen.size() == 1) return chosen;
    if (chosen.size() > 1) {
      throw InputError(fmt::format("{} holds {} adapter files, such as {} and {}; give one of them", place,
                                   chosen.size(), in_quotes(chosen[0]), in_quotes(chosen[1])));
    }
  }
  const auto has_file = [&](const std::string& name) { return names.contains(name); };
  chosen = adapter_content(place, has_file);
  if (adapter_format(has_file) == AdapterFormat::kNemoExport)
    std::ranges::copy_if(names, std::back_inserter(chosen), is_nemo_tensor_file);
  return chosen;
}

Files unpack(const fs::path& file, const ImportOptions& options, const char* scratch_name) {
  if (const MappedFile mapped(file); is_gguf(mapped.bytes()) || file.extension() == ".gguf") {
    if (mapped.bytes().size() > options.max_bytes)
      throw AdapterTooLargeError(fmt::format("it holds {} bytes, over the limit of {} (--max-adapter-bytes)",
                                             mapped.bytes().size(), options.max_bytes));
    read_gguf(mapped.bytes());
    // As with an archive, the caller may then remove the file.
    copy_file(file, options.scratch / kGgufAdapterFile);
    return {{kGgufAdapterFile, options.scratch / kGgufAdapterFile}};
  }
  const Archive archive(file, options.max_bytes);
  const Listing listing = list_archive(archive);
  const std::string folder = choose_folder(listing, "the archive");
  const bool is_torch_file = std::ranges::any_of(listing, [](const auto& entry) {
    return entry.second.contains("data.pkl") && entry.second.contains("version");
  });
  if (is_torch_file && !has_weights(listing.at(folder)))
    throw InputError(
        "the file holds only weights, from torch.save; give the adapter's whole folder, or pack it");
  Names at_hand = listing.at(folder);
  for (const auto& [path, name] : kNestedFiles) {
    if (archive.entries().contains(folder + path)) at_hand.insert(path);
  }
  const std::vector<std::string> names =
      choose_names(at_hand, folder.empty() ? "the archive" : in_quotes(folder) + " in the archive");

  std::vector<std::string> paths;
  paths.reserve(names.size());
  for (const std::string& name : names) paths.push_back(folder + name);
  create_directory(options.scratch / scratch_name);
  const std::vector<fs::path> extracted = archive.extract(paths, options.scratch / scratch_name);
  Files files;
  for (size_t i = 0; i < names.size(); ++i) files.push_back({names[i], extracted[i]});
  return files;
}

uint64_t size_of_regular(const fs::path& file) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error) throw InputError(fmt::format("cannot read {}: {}", file.string(), error.message()));
  if (!is_regular_file(status)) throw InputError(fmt::format("{} is not a regular file", file.string()));
  return file_size(file);
}

Files gather(const fs::path& top, const ImportOptions& options) {
  const Listing listing = list_folder(top);
  const std::string inner = choose_folder(listing, top.string());
  const fs::path folder = inner.empty() ? top : (top / inner).parent_path();
  Files files;
  uint64_t bytes = 0;
  Names at_hand = listing.at(inner);
  for (const auto& [path, name] : kNestedFiles) {
    if (std::error_code ignored; exists(folder / path, ignored)) at_hand.insert(path);
  }
  for (const std::string& name : choose_names(at_hand, folder.string())) {
    files.push_back({name, folder / name});
    if (options.check_readable) options.check_readable(files.back().path);
    bytes += size_of_regular(files.back().path);
  }
  if (bytes > options.max_bytes) {
    throw AdapterTooLargeError(fmt::format(
        "its files hold {} bytes, over the limit of {} (--max-adapter-bytes)", bytes, options.max_bytes));
  }
  return files;
}

void add_own_file(Files& files, const fs::path& scratch, const char* name, std::string_view content) {
  std::erase_if(files, [&](const ImportedFile& file) { return file.name == name; });
  files.push_back({name, scratch / name});
  if (!(std::ofstream(files.back().path) << content << std::flush))
    throw fs::filesystem_error("cannot write", files.back().path,
                               std::error_code(errno, std::generic_category()));
}

// Each gets its slot's tensors and all the other files.
std::vector<ImportedAdapter> split_by_key(const Files& files) {
  const MappedFile index(std::ranges::find(files, kNemoExportFile, &ImportedFile::name)->path);
  const std::vector<NemoSlot> slots =
      within(kNemoExportFile, [&] { return read_nemo_slots(Json::parse(index.bytes())); });
  std::vector<ImportedAdapter> adapters;
  adapters.reserve(slots.size());
  for (const NemoSlot& slot : slots) adapters.push_back({slots.size() > 1 ? slot.key : ""});
  for (const ImportedFile& file : files) {
    if (!is_nemo_tensor_file(file.name)) {
      for (ImportedAdapter& adapter : adapters) adapter.files.push_back(file);
      continue;
    }
    const auto slot = std::ranges::find(slots, slot_of_file(file.name), &NemoSlot::slot);
    if (slot == slots.end())
      throw InputError(fmt::format("{} belongs to no adapter of {}", in_quotes(file.name), kNemoExportFile));
    adapters[slot - slots.begin()].files.push_back(file);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    if (std::ranges::none_of(adapters[i].files, is_nemo_tensor_file, &ImportedFile::name))
      throw InputError(
          fmt::format("{} lists {}, which has no files", kNemoExportFile, in_quotes(slots[i].key)));
  }
  return adapters;
}

bool is_one_archive(const Files& files) {
  return files.front().name != kGgufAdapterFile && is_whole_adapter(files.front().name);
}

}  // namespace

QkvLayout parse_qkv_layout(std::string_view text) {
  if (text.empty() || text == "grouped") return QkvLayout::kGrouped;
  if (text == kConcatenated) return QkvLayout::kConcatenated;
  throw InputError(fmt::format("qkv_layout must be grouped or concatenated, not {}", in_quotes(text)));
}

std::vector<ImportedAdapter> import_adapters(const fs::path& source, const ImportOptions& options) {
  if (options.check_readable) options.check_readable(source);
  std::error_code ignored;
  Files files = is_directory(source, ignored) ? gather(source, options) : unpack(source, options, "outer");
  if (is_one_archive(files)) files = unpack(files.front().path, options, "inner");
  if (is_one_archive(files)) throw InputError("the .nemo file holds another, and no adapter");

  const AdapterFormat format = *adapter_format([&](const std::string& name) { return has(files, name); });
  const bool is_nemo = format == AdapterFormat::kNemo || format == AdapterFormat::kNemoExport;
  if (is_nemo && options.qkv_layout == QkvLayout::kConcatenated)
    add_own_file(files, options.scratch, kQkvLayoutFile, kConcatenated);
  if (options.ignore_unknown_keys) add_own_file(files, options.scratch, kUnknownKeysFile, "true");
  for (ImportedFile& file : files) {
    for (const auto& [path, name] : kNestedFiles) {
      if (file.name == path) file.name = name;
    }
  }
  std::ranges::sort(files, {}, &ImportedFile::name);
  if (format == AdapterFormat::kNemoExport) return split_by_key(files);
  return {{"", std::move(files)}};
}

MappedAdapter::MappedAdapter(const ImportedAdapter& adapter) {
  for (const auto& [name, path] : adapter.files)
    files_.push_back({name, mappings_.emplace_back(path).bytes()});
}

}  // namespace lorafleet::model
