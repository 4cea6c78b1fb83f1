// Checks an adapter's files against the model, and states the result in the form that the database keeps.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "adapter/adapter.h"
#include "messages/catalog.h"
#include "scheduler/request.h"

namespace lorafleet::model {
class AdapterChecker;
}

namespace lorafleet::scheduler {

// What adapters are checked against.
struct BaseModel {
  model::ModelSpec spec;
  std::string revision;
  model::AdapterBase adapters;
  std::function<std::filesystem::path()> text_folder;  // Has its tokenizer and chat template.
};

struct CheckedContent {
  std::string digest;
  std::string checked_with;  // Names all that the result depends on, besides the files.
  AdapterSize size;
  messages::ContentSummary summary;
};

// One thread at a time.
class Inspector {
 public:
  explicit Inspector(const BaseModel& base);
  ~Inspector();

  // Throws InputError for an adapter that cannot be served.
  CheckedContent check(std::span<const model::AdapterFile> files);
  // Whether checking again would give the same.
  bool is_current(const CheckedContent& checked);

 private:
  model::ModelSpec spec_;
  std::string conditions_;
  std::unique_ptr<model::AdapterChecker> checker_;
};

}  // namespace lorafleet::scheduler
