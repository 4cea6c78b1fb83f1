// The methods of strings, lists, dicts and `loop`.
#include "text/jinja/builtins/methods.h"

#include <algorithm>

#include "base/strings/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins/strings.h"
#include "text/jinja/printing.h"

namespace lorafleet::text::jinja {
namespace {

template <Side side>
Value strip_method(const Value& self, const Arguments& arguments) {
  return Value::string(std::string(strip(self.as_string(), arguments.get(0, "chars"), side)));
}

template <Side from>
Value split_method(const Value& self, const Arguments& arguments) {
  const int64_t limit = arguments.get(1, "maxsplit", Value::integer(-1)).as_integer();
  return Value::list(split(self.as_string(), arguments.get(0, "sep"), limit, from));
}

template <Side side>
bool has_affix(std::string_view text, std::string_view affix) {
  return side == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value affix_method(const Value& self, const Arguments& arguments) {
  const Value& wanted = arguments.require(0, "affix");
  const Items choices = wanted.is(Kind::kTuple) ? wanted.as_items() : Items{wanted};
  return Value::boolean(std::ranges::any_of(
      choices, [&](const Value& choice) { return has_affix<side>(self.as_string(), choice.as_string()); }));
}

template <Side side>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const std::string& text = self.as_string();
  const std::string& affix = arguments.require(0, "affix").as_string();
  if (!has_affix<side>(text, affix)) return self;
  return Value::string(text.substr(side == Side::kLeft ? affix.size() : 0, text.size() - affix.size()));
}

template <Side from>
Value find_part(const Value& self, const Arguments& arguments) {
  const Value start = arguments.get(1, "start", Value::integer(0));
  const Value rest = get_slice(self, start, {}, {});
  const std::string_view text = rest.as_string();
  const std::string& part = arguments.require(0, "sub").as_string();
  const size_t found = from == Side::kLeft ? search(text, part) : text.rfind(part);
  if (found == text.npos || start.as_integer() > length_of(self)) return Value::integer(-1);
  return Value::integer(length_of(self) - static_cast<int64_t>(count_characters(text.substr(found))));
}

template <std::string (*change)(std::string_view)>
Value case_method(const Value& self, const Arguments&) {
  return Value::string(change(self.as_string()));
}

std::string title_case(std::string_view text) { return to_title(text, is_uncased); }

Value replace_method(const Value& self, const Arguments& arguments) {
  return Value::string(replace(self.as_string(), arguments.require(0, "old").as_string(),
                               arguments.require(1, "new").as_string(),
                               arguments.get(2, "count", Value::integer(-1)).as_integer()));
}

Value count_parts(const Value& self, const Arguments& arguments) {
  const std::string& part = arguments.require(0, "sub").as_string();
  if (part.empty()) return Value::integer(length_of(self) + 1);
  const size_t removed = self.as_string().size() - replace(self.as_string(), part, "", -1).size();
  return Value::integer(static_cast<int64_t>(removed / part.size()));
}

Value join_method(const Value& self, const Arguments& arguments) {
  return Value::string(join(iterate(arguments.require(0, "iterable")).as_items(), self.as_string()));
}

Value format_method(const Value& self, const Arguments& arguments) {
  return Value::string(format_braces(self.as_string(), arguments));
}

Value lines_method(const Value& self, const Arguments&) { return Value::list(split_lines(self.as_string())); }

Value is_all_space(const Value& self, const Arguments&) {
  return Value::boolean(self.truthy() && strip_space(self.as_string(), Side::kLeft).empty());
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", "", case_method<capitalize>},
    {"count", "sub", count_parts},
    {"endswith", "affix", affix_method<Side::kRight>},
    {"find", "sub start", find_part<Side::kLeft>},
    {"format", Builtin::kAnyArguments, format_method},
    {"isspace", "", is_all_space},
    {"join", "iterable", join_method},
    {"lower", "", case_method<to_lower>},
    {"lstrip", "chars", strip_method<Side::kLeft>},
    {"removeprefix", "affix", remove_affix<Side::kLeft>},
    {"removesuffix", "affix", remove_affix<Side::kRight>},
    {"replace", "old new count", replace_method},
    {"rfind", "sub start", find_part<Side::kRight>},
    {"rsplit", "sep maxsplit", split_method<Side::kRight>},
    {"rstrip", "chars", strip_method<Side::kRight>},
    {"split", "sep maxsplit", split_method<Side::kLeft>},
    {"splitlines", "", lines_method},
    {"startswith", "affix", affix_method<Side::kLeft>},
    {"strip", "chars", strip_method<Side::kBoth>},
    {"title", "", case_method<title_case>},
    {"upper", "", case_method<to_upper>},
};

Value get_method(const Value& self, const Arguments& arguments) {
  const Value* member = find_member(self.as_dict(), arguments.require(0, "key"));
  return member == nullptr ? arguments.get(1, "default") : *member;
}

Value items_method(const Value& self, const Arguments&) {
  return Value::list(pairs_of(self.as_dict()), Kind::kView);
}
Value keys_method(const Value& self, const Arguments&) { return iterate(self); }
Value copy_method(const Value& self, const Arguments&) { return self; }

Value values_method(const Value& self, const Arguments&) {
  Items values;
  for (const auto& [key, value] : self.as_dict()) values.push_back(value);
  return Value::list(std::move(values), Kind::kView);
}

constexpr Builtin kDictMethods[] = {
    {"copy", "", copy_method}, {"get", "key default", get_method}, {"items", "", items_method},
    {"keys", "", keys_method}, {"values", "", values_method},
};

Value count_items(const Value& self, const Arguments& arguments) {
  return Value::integer(std::ranges::count(self.as_items(), arguments.require(0, "value")));
}

Value index_method(const Value& self, const Arguments& arguments) {
  const Items& items = self.as_items();
  const auto found = std::ranges::find(items, arguments.require(0, "value"));
  if (found == items.end()) fail("index() was given a value that is not in the list");
  return Value::integer(found - items.begin());
}

constexpr Builtin kListMethods[] = {
    {"copy", "", copy_method}, {"count", "value", count_items}, {"index", "value", index_method}};

Value cycle_method(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) fail("loop.cycle() was given nothing to cycle over");
  return arguments.positional[self.as_loop().index % arguments.positional.size()];
}

constexpr Builtin kLoopMethods[] = {{"cycle", Builtin::kAnyArguments, cycle_method}};

}  // namespace

const Builtin* find_method(const Value& subject, std::string_view name) {
  if (subject.is(Kind::kString)) return find_builtin(kStringMethods, name);
  if (subject.is(Kind::kDict)) return find_builtin(kDictMethods, name);
  if (subject.is(Kind::kLoop)) return find_builtin(kLoopMethods, name);
  return subject.has_items() ? find_builtin(kListMethods, name) : nullptr;
}

}  // namespace lorafleet::text::jinja
