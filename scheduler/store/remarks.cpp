// Every gateway holds the remarks of all versions, so they are short.
#include "scheduler/store/remarks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "base/strings/utf8.h"

namespace lorafleet::scheduler {
namespace {

constexpr size_t kMaxNoteBytes = 1024;
constexpr size_t kMaxLabels = 16;
constexpr size_t kMaxLabelKeyBytes = 64;
constexpr size_t kMaxLabelValueBytes = 256;

void require_short_text(const std::string& text, size_t max_bytes, std::string_view what) {
  require_utf8(text, what);
  if (text.size() > max_bytes)
    throw InputError(fmt::format("{} has {} bytes, over the limit of {}", what, text.size(), max_bytes));
}

}  // namespace

messages::Remarks revised(messages::Remarks remarks, const std::optional<std::string>& note,
                          const std::vector<messages::Label>& labels) {
  remarks.note = note.value_or(remarks.note);
  require_short_text(remarks.note, kMaxNoteBytes, "the note");
  for (const messages::Label& label : labels) {
    require_short_text(label.key, kMaxLabelKeyBytes, "a label's key");
    if (label.key.empty() || label.key.find('=') != std::string::npos)
      throw InputError(
          fmt::format("a label's key must not be empty or hold '=', as {} does", in_quotes(label.key)));
    require_short_text(label.value, kMaxLabelValueBytes, "a label's value");
    std::erase_if(remarks.labels, [&](const messages::Label& old) { return old.key == label.key; });
    if (!label.value.empty()) remarks.labels.push_back(label);
  }
  if (remarks.labels.size() > kMaxLabels)
    throw InputError(
        fmt::format("that makes {} labels, over the limit of {}", remarks.labels.size(), kMaxLabels));
  std::ranges::sort(remarks.labels, {}, &messages::Label::key);
  return remarks;
}

std::string describe_change(const messages::CatalogEntry& before, const messages::CatalogEntry& after) {
  if (after.versions.empty()) return before.versions.empty() ? "" : "deleted the adapter";
  std::vector<std::string> parts;
  for (const messages::AdapterVersion& version : after.versions) {
    const messages::AdapterVersion* old = find_version(before, version.number);
    if (old == nullptr || old->digest != version.digest) {
      parts.push_back(fmt::format("added version {}", version.number));
    } else if (old->remarks != version.remarks) {
      parts.push_back(fmt::format("changed the note or labels of version {}", version.number));
    }
  }
  if (after.active != before.active && after.active != 0) {
    const messages::AdapterVersion* left = find_version(before, before.active);
    const bool goes_back = left != nullptr && left->replaced == after.active;
    parts.push_back(fmt::format("{} version {}", goes_back ? "rolled back to" : "activated", after.active));
  }
  if (after.canary != before.canary || after.canary_share != before.canary_share) {
    parts.push_back(after.canary == 0 ? "ended the canary"
                                      : fmt::format("gave version {} a canary share of {:g}%", after.canary,
                                                    100 * after.canary_share));
  }
  if (after.disabled != before.disabled)
    parts.emplace_back(after.disabled ? "disabled the adapter" : "enabled the adapter");
  for (const messages::AdapterVersion& version : before.versions) {
    if (find_version(after, version.number) == nullptr)
      parts.push_back(fmt::format("deleted version {}", version.number));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace lorafleet::scheduler
