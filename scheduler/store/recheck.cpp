// Reads the files only of content whose stored check is out of date.
#include "scheduler/store/recheck.h"

#include <spdlog/spdlog.h>

#include "base/error.h"

namespace lorafleet::scheduler {

RecheckedContent recheck(Database& database, ContentFolder& content, Inspector& inspector,
                         const std::set<std::string>& named) {
  std::map<std::string, CheckedContent> rows;
  for (CheckedContent& row : database.all_content()) rows[row.digest] = std::move(row);

  RecheckedContent found;
  auto& [stored, faults] = found;
  std::vector<const CheckedContent*> renewed;
  for (const std::string& digest : content.digests()) {
    auto row = rows.extract(digest);
    try {
      if (row && inspector.is_current(row.mapped())) {
        stored.insert(std::move(row));
      } else if (row || named.contains(digest)) {
        CheckedContent checked = inspector.check(content.open(digest).files());
        if (checked.digest != digest) throw InputError("its files no longer match their digest");
        renewed.push_back(&stored.emplace(digest, std::move(checked)).first->second);
      } else {
        // A crash may have come between its rename and its commit, or the catalog may be an older one.
        spdlog::warn("the catalog does not name the adapter that now lies in {}",
                     content.set_aside(digest).string());
      }
    } catch (const std::exception& error) {
      faults[digest] = error.what();
    }
  }
  const std::string missing = "its files are missing";
  for (const auto& [digest, row] : rows) faults[digest] = missing;
  for (const std::string& digest : named) {
    if (!stored.contains(digest)) faults.try_emplace(digest, missing);
  }
  if (!renewed.empty()) spdlog::info("checked {} stored adapters against the model", renewed.size());
  database.transact([&] {
    for (const CheckedContent* checked : renewed) database.put_content(*checked);
  });
  return found;
}

}  // namespace lorafleet::scheduler
