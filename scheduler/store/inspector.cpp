// Reads an adapter once, for its size in a pool and for what replies show.
#include "scheduler/store/inspector.h"

#include <fmt/format.h>

#include <algorithm>

#include "adapter/check.h"
#include "adapter/lower/lower.h"
#include "adapter/summary.h"

namespace lorafleet::scheduler {

Inspector::Inspector(const BaseModel& base)
    : spec_(base.spec),
      conditions_(fmt::format("{}{} {} {} {}@{};", model::kAdapterCheckVersion,
                              base.spec.vision ? " images" : "", fingerprint_of(base.spec),
                              base.adapters.max_extra_vocab, base.adapters.name, base.revision)),
      checker_(std::make_unique<model::AdapterChecker>(base.spec, base.adapters, base.text_folder)) {}

Inspector::~Inspector() = default;

CheckedContent Inspector::check(std::span<const model::AdapterFile> files) {
  const auto [adapter, text] = checker_->check(files);
  const model::AdapterLayout layout = model::layout_of(spec_, adapter);
  const model::AdapterSummary shown = model::summarize(spec_, adapter);
  uint64_t bytes = 0;
  for (const model::AdapterFile& file : files) bytes += file.bytes.size();
  const bool has_text = std::ranges::any_of(files, model::is_text_file);
  return {.digest = model::digest_of(files),
          .checked_with = has_text ? conditions_ + checker_->base_text_digest() : conditions_,
          .size = {.tiles = model::tiles_of(spec_, adapter, {}),
                   .max_groups = layout.max_groups,
                   .vocab = adapter.vocab,
                   .runs_alone = !adapter.runs_alone.empty(),
                   .split_tiles = model::split_tiles_of(spec_, adapter)},
          .summary = {.bytes = bytes,
                      .ranks = shown.ranks,
                      .targets = shown.targets,
                      .vocab = adapter.vocab,
                      .runs_alone = adapter.runs_alone,
                      .text_files = text.files,
                      .text_digest = text.digest,
                      .own_tokens = text.own_tokens,
                      .warnings = adapter.warnings,
                      .task = adapter.task}};
}

bool Inspector::is_current(const CheckedContent& checked) {
  if (!checked.checked_with.starts_with(conditions_)) return false;
  return checked.checked_with == conditions_ ||
         checked.checked_with == conditions_ + checker_->base_text_digest();
}

}  // namespace lorafleet::scheduler
