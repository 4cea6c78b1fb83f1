// A folder is named by its content, and is filled under another name, so that roles may make it together.
#include "hub/gguf_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/json.h"
#include "base/sha.h"
#include "config/load.h"
#include "formats/weight_files.h"
#include "model/gguf/hub_files.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

// Raise it when the same header gives other files.
constexpr int kGgufFolderVersion = 1;

void fill_folder(const fs::path& folder, const std::map<std::string, std::string>& files,
                 std::span<const fs::path> shards) {
  const fs::path partial = fmt::format("{}.{}", folder.string(), gettid());
  remove_all(partial);
  create_directories(partial);
  for (const auto& [name, content] : files) {
    if (!(std::ofstream(partial / name) << content << std::flush))
      throw fs::filesystem_error("", partial / name, {errno, std::generic_category()});
  }
  for (size_t index = 0; index < shards.size(); ++index)
    create_symlink(shards[index], partial / gguf_link_name(index));
  std::error_code made_by_another;
  rename(partial, folder, made_by_another);
  remove_all(partial);
}

// Those whose files have been deleted or moved.
void remove_orphans(const fs::path& cache) {
  std::error_code ignored;
  for (const fs::path& folder : fs::directory_iterator(cache)) {
    const fs::path link = folder / gguf_link_name(0);
    if (is_symlink(link, ignored) && status(link, ignored).type() == fs::file_type::not_found)
      remove_all(folder, ignored);
  }
}

}  // namespace

std::vector<std::string> gguf_shard_names(const std::string& name) {
  constexpr size_t kEnding = std::string_view("-00001-of-00003.gguf").size();
  const std::string ending = name.substr(name.size() - std::min(name.size(), kEnding));
  std::string form = ending;
  std::ranges::replace_if(form, [](char c) { return c >= '0' && c <= '9'; }, '0');
  const unsigned count =
      form == "-00000-of-00000.gguf" ? std::stoul(ending.substr(ending.rfind('-') + 1)) : 0;
  if (count == 0) return {name};
  std::vector<std::string> names(count);
  for (unsigned index = 0; index < count; ++index)
    names[index] =
        fmt::format("{}-{:05}-of-{:05}.gguf", name.substr(0, name.size() - kEnding), index + 1, count);
  return names;
}

fs::path folder_for_gguf(const fs::path& file) try {
  std::vector<fs::path> shards;
  std::vector<MappedFile> mapped;
  Gguf whole;
  Sha key(Sha::Kind::kSha256);
  for (const std::string& name : gguf_shard_names(file.string())) {
    const std::span<const std::byte> bytes = mapped.emplace_back(name).bytes();
    Gguf shard = within(name, [&] { return read_gguf(bytes); });
    const std::byte* header_end =
        shard.tensors.empty() ? bytes.data() + bytes.size() : shard.tensors.front().bytes.data();
    key.add(fmt::format("{} {} {}\n", kGgufFolderVersion, shards.emplace_back(fs::absolute(name)).string(),
                        fs::last_write_time(name).time_since_epoch().count()));
    key.add(std::span(bytes.data(), header_end));
    whole.values.merge(shard.values);
    std::ranges::move(shard.tensors, std::back_inserter(whole.tensors));
  }
  const fs::path cache = config::cache_folder(config::current_environment(), "gguf");
  if (cache.empty()) throw InputError("a GGUF model needs a cache folder; set HOME or XDG_CACHE_HOME");
  fs::path folder =
      cache / fmt::format("{}-{}", shards.front().stem().string().substr(0, 100), key.finish().substr(0, 16));
  if (exists(folder)) return folder;
  within(file.string(), [&] {
    if (const double count = whole.number("split.count").value_or(1);
        count > static_cast<double>(shards.size()))
      throw InputError(
          fmt::format("it is one of {} shards, whose names must end as -00001-of-0000N.gguf does", count));
    const std::string config = config_of_gguf(whole);
    std::map<std::string, std::string> files = text_files_of_gguf(whole);
    files["config.json"] = config;
    fill_folder(folder, files, shards);
  });
  remove_orphans(cache);
  return folder;
} catch (const fs::filesystem_error& failure) {
  throw InputError(fmt::format("cannot keep the tokenizer of {} at {}: {}; XDG_CACHE_HOME moves that",
                               file.string(), failure.path1().string(), failure.code().message()));
}

}  // namespace lorafleet::model
