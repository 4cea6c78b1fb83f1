// Cuts each run at the edges of its images.
#include "worker/images/slot_images.h"

#include "base/error.h"

namespace lorafleet::worker {

void SlotImages::open(std::span<const messages::SlotOpening> openings) {
  for (const messages::SlotOpening& opening : openings) {
    slots_.erase(opening.slot);
    if (opening.images.empty()) continue;
    Slot& slot = slots_[opening.slot] = {opening.encoding};
    const std::vector<Features> features = encoder_.features_of(opening.encoding);
    for (size_t index = 0; index < features.size(); ++index) {
      const Features& own = features[index];
      size_t first = 0;
      for (const model::ImageSpan& span : opening.images.at(index).spans) {
        slot.spans.push_back({span, own ? std::shared_ptr<const float>(own, own->data() + first) : nullptr});
        first += (span.end() - span.position) * token_floats();
      }
    }
  }
}

void SlotImages::drop(messages::EncodingId id) {
  std::erase_if(slots_, [id](const auto& entry) { return entry.second.encoding == id; });
}

// An image takes as many steps of time as its longer edge has tokens.
kernels::Coordinates SlotImages::coordinates_at(std::span<const Span> spans, int position) {
  int skipped = 0;
  for (const Span& span : spans) {
    const auto [first, rows, cols] = span.place;
    if (position < first) break;
    if (const int time = first - skipped; position < span.place.end())
      return {time, time + (position - first) / cols, time + (position - first) % cols};
    skipped += rows * cols - std::max(rows, cols);
  }
  return {position - skipped, position - skipped, position - skipped};
}

void SlotImages::add_to(kernels::Batch& batch) const {
  if (slots_.empty()) return;
  int first_row = 0;
  for (const kernels::Run& run : std::exchange(batch.runs, {})) {
    const auto slot = slots_.find(run.slot);
    const std::span<const Span> spans = slot != slots_.end() ? slot->second.spans : std::span<const Span>();
    const int end = run.position + run.rows;
    for (int position = run.position; position < end && !spec_.rope.axes.empty(); ++position)
      batch.coordinates.push_back(coordinates_at(spans, position));
    int uncut = run.position;
    for (const auto& [place, features] : spans) {
      const int first = std::max(run.position, place.position);
      const int rows = std::min(end, place.end()) - first;
      if (rows <= 0) continue;
      invariant(features != nullptr, "an image whose rows run has been encoded");
      batch.images.push_back({first_row + first - run.position,
                              rows,
                              {features, features.get() + (first - place.position) * token_floats()}});
      if (!spec_.vision->two_way) continue;
      if (first > uncut) batch.runs.push_back({run.slot, uncut, first - uncut});
      batch.runs.push_back({run.slot, first, rows, first + rows});
      uncut = first + rows;
    }
    if (end > uncut) batch.runs.push_back({run.slot, uncut, end - uncut});
    first_row += run.rows;
  }
}

}  // namespace lorafleet::worker
