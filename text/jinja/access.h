// Reaches into values: attributes, items, slices and iteration.
#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

// subject.name prefers a method to an item, and subject[key] the reverse. What is missing is undefined.
Value get_attribute(const Value& subject, std::string_view name);
Value get_item(const Value& subject, const Value& key);
// Each bound is an integer or none.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

// What a for loop would visit, as a value that has items.
Value iterate(const Value& subject);
int64_t length_of(const Value& subject);
// A dict's (key, value) tuples.
Items pairs_of(const Members& members);

}  // namespace lorafleet::text::jinja
