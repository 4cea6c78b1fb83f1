// The filters that select from, map, order and reduce collections.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "text/jinja/access.h"
#include "text/jinja/builtins/filters.h"
#include "text/jinja/builtins/strings.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace lorafleet::text::jinja {
namespace {

Items items_of(const Value& subject) { return iterate(subject).as_items(); }

// Follows a path such as "function.name" or "0". A path of none leads to the item itself.
Value follow(Value item, const Value& path) {
  if (path.is(Kind::kNone)) return item;
  if (!path.is(Kind::kString)) return get_item(item, path);
  for (const Value& part : split(path.as_string(), Value::string("."), -1, Side::kLeft)) {
    const std::string_view text = part.as_string();
    uint32_t index = 0;
    const bool is_index = !text.empty() && std::from_chars(text.begin(), text.end(), index).ptr == text.end();
    item = get_item(item, is_index ? Value::integer(index) : part);
  }
  return item;
}

Arguments without_first(const Arguments& arguments, size_t count) {
  return {Items(arguments.positional.begin() + count, arguments.positional.end()), arguments.named};
}

// Pairs each item with what it is ordered by. Strings are compared without case unless that is asked for.
Members with_keys(const Items& items, const Value& case_sensitive, const Value& path) {
  Members keyed;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    const bool fold = key.is(Kind::kString) && !case_sensitive.truthy();
    keyed.emplace_back(fold ? Value::string(to_lower(key.as_string())) : key, item);
  }
  return keyed;
}

Value sorted(Members keyed, const Value& reverse) {
  std::ranges::stable_sort(keyed, [&](const auto& left, const auto& right) {
    if (left.first == right.first) return false;
    return reverse.truthy() ? less_than(right.first, left.first) : less_than(left.first, right.first);
  });
  Items items;
  for (const auto& [key, item] : keyed) items.push_back(item);
  return Value::list(std::move(items));
}

Value sort_filter(const Value& subject, const Arguments& arguments) {
  const Value path = arguments.get(2, "attribute");
  if (to_text(path).find(',') != std::string::npos) fail("sorting by several attributes is not supported");
  return sorted(with_keys(items_of(subject), arguments.get(1, "case_sensitive"), path),
                arguments.get(0, "reverse"));
}

Value dictsort_filter(const Value& subject, const Arguments& arguments) {
  const Value by = Value::integer(arguments.get(1, "by") == Value::string("value") ? 1 : 0);
  return sorted(with_keys(pairs_of(subject.as_dict()), arguments.get(0, "case_sensitive"), by),
                arguments.get(2, "reverse"));
}

Members keyed_by_arguments(const Value& subject, const Arguments& arguments) {
  return with_keys(items_of(subject), arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
}

template <bool largest>
Value extreme_filter(const Value& subject, const Arguments& arguments) {
  const Value items = sorted(keyed_by_arguments(subject, arguments), Value::boolean(largest));
  return get_item(items, Value::integer(0));
}

Value unique_filter(const Value& subject, const Arguments& arguments) {
  std::set<std::string> seen;
  Items items;
  for (const auto& [key, item] : keyed_by_arguments(subject, arguments)) {
    // 1, 1.0 and true are one key.
    const bool is_small = key.is_number() && std::abs(key.as_real()) < 0x1p53;
    if (seen.insert(to_repr(is_small ? Value::real(key.as_real()) : key)).second) items.push_back(item);
  }
  return Value::list(std::move(items), Kind::kGenerator);
}

enum class Keep { kPassing, kFailing };
enum class Tested { kItem, kAttribute };

template <Keep keep, Tested tested>
Value select_filter(const Value& subject, const Arguments& arguments) {
  if (!subject.truthy()) return Value::list({}, Kind::kGenerator);
  const size_t name_at = tested == Tested::kAttribute ? 1 : 0;
  const Value path = tested == Tested::kAttribute ? arguments.require(0, "attribute") : Value();
  const bool has_test = arguments.positional.size() > name_at;
  const Arguments rest = has_test ? without_first(arguments, name_at + 1) : Arguments{};
  Items kept;
  for (const Value& item : items_of(subject)) {
    Value verdict = follow(item, path);
    if (has_test) verdict = test_named(arguments.positional[name_at].as_string()).call(verdict, rest);
    if (verdict.truthy() == (keep == Keep::kPassing)) kept.push_back(item);
  }
  return Value::list(std::move(kept), Kind::kGenerator);
}

Value map_item(const Value& item, const Arguments& arguments) {
  if (!arguments.positional.empty()) {
    return filter_named(arguments.positional[0].as_string()).call(item, without_first(arguments, 1));
  }
  const Value found = follow(item, arguments.require(0, "attribute"));
  const Value fallback = arguments.get(1, "default");
  return found.is(Kind::kUndefined) && !fallback.is(Kind::kNone) ? fallback : found;
}

Value map_filter(const Value& subject, const Arguments& arguments) {
  // Each argument can name another map, so this bounds the recursion.
  constexpr size_t kMostArguments = 8;
  if (arguments.positional.size() > kMostArguments) fail("'map' is given too many arguments");
  Items items = subject.truthy() ? items_of(subject) : Items{};
  uint64_t bytes = 0;
  for (Value& item : items) {
    item = map_item(item, arguments);
    check_bytes(bytes += item.bytes());
  }
  return Value::list(std::move(items), Kind::kGenerator);
}

Value join_filter(const Value& subject, const Arguments& arguments) {
  Items parts = items_of(subject);
  for (Value& part : parts) part = Value::string(to_text(follow(part, arguments.get(1, "attribute"))));
  return Value::string(join(parts, to_text(arguments.get(0, "d", Value::string("")))));
}

Value sum_filter(const Value& subject, const Arguments& arguments) {
  Value total = arguments.get(1, "start", Value::integer(0));
  if (!total.is_number()) total.reject("a number to start the sum from");
  for (const Value& item : items_of(subject))
    total = calculate("+", total, follow(item, arguments.get(0, "attribute")));
  return total;
}

Value reverse_filter(const Value& subject, const Arguments&) {
  if (subject.is(Kind::kString)) return get_slice(subject, {}, {}, Value::integer(-1));
  Items items = items_of(subject);
  std::ranges::reverse(items);
  return Value::list(std::move(items), subject.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator);
}

Value items_filter(const Value& subject, const Arguments&) {
  return Value::list(subject.is(Kind::kUndefined) ? Items{} : pairs_of(subject.as_dict()), Kind::kGenerator);
}

template <int64_t index>
Value item_filter(const Value& subject, const Arguments&) {
  return get_item(subject.is(Kind::kString) ? subject : iterate(subject), Value::integer(index));
}

Value length_filter(const Value& subject, const Arguments&) { return Value::integer(length_of(subject)); }
Value list_filter(const Value& subject, const Arguments&) { return Value::list(items_of(subject)); }

constexpr Builtin kCollectionFilters[] = {
    {"count", "", length_filter},
    {"dictsort", "case_sensitive by reverse", dictsort_filter},
    {"first", "", item_filter<0>},
    {"items", "", items_filter},
    {"join", "d attribute", join_filter},
    {"last", "", item_filter<-1>},
    {"length", "", length_filter},
    {"list", "", list_filter},
    {"map", Builtin::kAnyArguments, map_filter},
    {"max", "case_sensitive attribute", extreme_filter<true>},
    {"min", "case_sensitive attribute", extreme_filter<false>},
    {"reject", Builtin::kAnyArguments, select_filter<Keep::kFailing, Tested::kItem>},
    {"rejectattr", Builtin::kAnyArguments, select_filter<Keep::kFailing, Tested::kAttribute>},
    {"reverse", "", reverse_filter},
    {"select", Builtin::kAnyArguments, select_filter<Keep::kPassing, Tested::kItem>},
    {"selectattr", Builtin::kAnyArguments, select_filter<Keep::kPassing, Tested::kAttribute>},
    {"sort", "reverse case_sensitive attribute", sort_filter},
    {"sum", "attribute start", sum_filter},
    {"unique", "case_sensitive attribute", unique_filter},
};

}  // namespace

std::span<const Builtin> collection_filters() { return kCollectionFilters; }

}  // namespace lorafleet::text::jinja
