// How the store starts: it reads the files only of content whose stored check is out of date.
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "scheduler/store/store.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

model::Descriptor lock_data_folder(const fs::path& folder) {
  fs::create_directories(folder);
  if (auto lock = try_lock(folder)) return std::move(*lock);
  throw InputError(fmt::format(
      "the data folder {} is locked by another scheduler; stop that one, or give this one another --data-dir",
      folder.string()));
}

}  // namespace

Store::Store(const config::SchedulerSettings& settings, const BaseModel& base) try
    : settings_(settings),
      lock_(lock_data_folder(settings_.data_dir)),
      database_(settings_.data_dir / "catalog.sqlite"),
      content_(settings_.data_dir),
      inspector_(base),
      intake_(settings_, inspector_, content_.scratch()),
      first_epoch_{database_.count_start() << 32} {
  for (const fs::path& root : settings_.adapter_roots) {
    std::error_code ignored;
    if (!fs::is_directory(root, ignored))
      throw InputError(fmt::format("--adapter-root {} is not a folder", root.string()));
  }
} catch (const std::system_error& error) {
  throw InputError(
      fmt::format("cannot use the data folder {}: {}", settings.data_dir.string(), error.code().message()));
}

StoreChange Store::open() {
  add_command_line_adapters();
  StoreChange change{.names = {.added = database_.entries()}};
  std::set<std::string> named;
  for (const messages::CatalogEntry& entry : change.names.added) {
    for (const messages::AdapterVersion& version : entry.versions) named.insert(version.digest);
  }
  const std::map<std::string, CheckedContent> stored = check_stored(named);
  for (const auto& [digest, checked] : stored) change.content.push_back({digest, checked.size});
  for (const auto& [digest, fault] : faults_) change.content.push_back({.digest = digest, .servable = false});
  for (messages::CatalogEntry& entry : change.names.added) {
    for (messages::AdapterVersion& version : entry.versions) {
      if (const auto found = stored.find(version.digest); found != stored.end()) {
        version.summary = found->second.summary;
        continue;
      }
      version.summary.error = faults_.at(version.digest);
      spdlog::error("the stored adapter '{}@{}' is not served: {}", full_name(entry), version.number,
                    version.summary.error);
    }
  }
  return change;
}

// Returns the content that can be served, and puts the rest in `faults_`.
std::map<std::string, CheckedContent> Store::check_stored(const std::set<std::string>& named) {
  std::map<std::string, CheckedContent> rows;
  for (CheckedContent& row : database_.all_content()) rows[row.digest] = std::move(row);

  std::map<std::string, CheckedContent> stored;
  std::vector<const CheckedContent*> renewed;
  for (const std::string& digest : content_.digests()) {
    auto row = rows.extract(digest);
    try {
      if (row && inspector_.is_current(row.mapped())) {
        stored.insert(std::move(row));
      } else if (row || named.contains(digest)) {
        CheckedContent checked = inspector_.check(content_.open(digest).files());
        if (checked.digest != digest) throw InputError("its files no longer match their digest");
        renewed.push_back(&stored.emplace(digest, std::move(checked)).first->second);
      } else {
        content_.remove(digest);  // A crash came between its rename and its commit.
      }
    } catch (const std::exception& error) {
      faults_[digest] = error.what();
    }
  }
  const std::string missing = "its files are missing";
  for (const auto& [digest, row] : rows) faults_[digest] = missing;
  for (const std::string& digest : named) {
    if (!stored.contains(digest)) faults_.try_emplace(digest, missing);
  }
  if (!renewed.empty()) spdlog::info("checked {} stored adapters against the model", renewed.size());
  database_.transact([&] {
    for (const CheckedContent* checked : renewed) database_.put_content(*checked);
  });
  return stored;
}

void Store::add_command_line_adapters() {
  std::set<std::string> seen;
  for (const config::NamedAdapter& flag : settings_.adapters) {
    try {
      if (!seen.insert(flag.name).second) throw InputError("that name is given twice");
      commit_or_throw(intake_.prepare_flag(flag));
    } catch (const std::exception& error) {
      throw InputError(
          fmt::format("cannot load adapter '{}' from {}: {}", flag.name, flag.path, error.what()));
    }
  }
}

}  // namespace lorafleet::scheduler
