// The data folder: adapters are checked, copied in and named here, and outlive the process.
#pragma once

#include <functional>
#include <optional>

#include "config/settings.h"
#include "messages/message.h"
#include "model/adapter.h"
#include "scheduler/catalog.h"
#include "scheduler/store/content.h"
#include "scheduler/store/database.h"
#include "scheduler/store/disk.h"
#include "scheduler/store/source.h"

namespace lorafleet::scheduler {

struct StoreOutcome {
  StoreChange change;  // Empty unless the reply's status is 200.
  messages::AdapterReply reply;
};

// What adapters are checked against.
struct BaseModel {
  model::ModelSpec spec;
  model::AdapterBase adapters;
  std::function<std::filesystem::path()> text_folder;  // Has its tokenizer and chat template.
};

// Its calls block on the disk and on downloads. One thread at a time.
class Store {
 public:
  // Locks the folder. Throws InputError if another scheduler has it, or if it cannot be used.
  Store(config::SchedulerSettings settings, BaseModel base);

  // Above every epoch that an earlier scheduler on this folder issued.
  messages::Epoch first_epoch() const { return first_epoch_; }
  const ContentFolder& content() const { return content_; }

  // Adds the adapters of the command line, and returns all that the folder then holds. Throws InputError for
  // one of those that is unusable. A stored one that has become so is left on disk, and not served.
  StoreChange open();

  StoreOutcome add(const messages::AddAdapter& call);
  StoreOutcome remove(const messages::RemoveAdapter& call);
  // Deletes the content, unless it has been given a name again.
  void collect(const std::string& digest);

 private:
  struct Imported {
    StoredContent content;
    std::vector<std::string> warnings;
  };

  Imported import(const std::string& path, Caller caller) const;
  ContentFolder::Inspector inspector(Imported& into) const;
  messages::CatalogEntry name_next_version(const std::string& name, const std::string& path,
                                           const Imported& imported);
  void add_command_line_adapters();

  config::SchedulerSettings settings_;
  BaseModel base_;
  model::Descriptor lock_;
  Database database_;
  ContentFolder content_;
  messages::Epoch first_epoch_;
};

}  // namespace lorafleet::scheduler
