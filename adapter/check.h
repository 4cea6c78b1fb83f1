// The one verdict on an adapter's files, for the catalog and for `lorafleet adapter check`.
#pragma once

#include "adapter/adapter.h"
#include "adapter/text.h"

namespace lorafleet::model {

// The catalog stores what a check showed, and checks again when this changes. Raise it with any change to
// which adapters are accepted, to what is reported of them, or to the tiles that layout_of gives them.
inline constexpr int kAdapterCheckVersion = 5;

struct CheckedAdapter {
  Adapter adapter;  // Its `runs_alone` covers its text too.
  OwnText text;
};

// One thread at a time.
class AdapterChecker {
 public:
  AdapterChecker(ModelSpec spec, AdapterBase base, std::function<std::filesystem::path()> base_text_folder)
      : spec_(std::move(spec)), base_(std::move(base)), text_(std::move(base_text_folder), spec_.vocab) {}

  // Throws InputError with the reason for a refusal.
  CheckedAdapter check(std::span<const AdapterFile> files) {
    CheckedAdapter checked{.adapter = read_adapter(spec_, files, base_)};
    checked.text = text_.check(files, checked.adapter.vocab);
    if (checked.adapter.runs_alone.empty() && !checked.text.what.empty())
      checked.adapter.runs_alone = "it has its own " + checked.text.what;
    return checked;
  }

  const std::string& base_text_digest() { return text_.base_digest(); }

 private:
  ModelSpec spec_;
  AdapterBase base_;
  TextChecker text_;
};

}  // namespace lorafleet::model
