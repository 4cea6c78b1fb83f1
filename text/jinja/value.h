// The values that templates compute with: Python's, immutable but for namespaces.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lorafleet::text::jinja {

class Value;
struct Arguments;
struct Loop;
using Items = std::vector<Value>;
using Members = std::vector<std::pair<Value, Value>>;  // In the order of insertion.
using Function = std::function<Value(const Arguments&)>;

// Bounds on any one value, and on a template's output.
inline constexpr uint64_t kMaxBytes = uint64_t{64} << 20;
inline constexpr uint64_t kMaxItems = uint64_t{1} << 20;
inline constexpr int kMaxNesting = 128;

// Each throws InputError; the interpreter adds the line.
[[noreturn]] void fail(const std::string& message);
void check_bytes(uint64_t bytes);
void check_items(uint64_t items);

// Generators are evaluated at once, but keep their kind because Python holds even an empty one true.
enum class Kind {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kGenerator,
  kView,  // A range, or a dict's keys, values or items.
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

// Cheap to copy. An accessor throws InputError for a value of another kind.
class Value {
 public:
  Value() = default;  // None.
  static Value undefined(std::string_view name);
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  static Value string(std::string text);
  // What `safe` and `escape` return: a string that escapes whatever is added to it.
  static Value markup(std::string text);
  static Value list(Items items, Kind kind = Kind::kList);
  static Value dict(Members members);
  // `members` outlives the value.
  static Value name_space(Members& members);
  static Value loop(Loop loop);
  // `captured` is what the function holds on to, and counts toward the bounds.
  static Value function(Function function, const Value& captured);
  static Value function(Function function) { return Value::function(std::move(function), {}); }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kView; }
  bool is_markup() const { return is_markup_; }
  bool truthy() const;
  std::string_view type_name() const;
  // About what it would take to write the value out in full.
  uint64_t bytes() const { return bytes_; }

  int64_t as_integer() const;
  double as_real() const;
  const std::string& as_string() const;
  const Items& as_items() const;
  const Members& as_dict() const;
  Members& as_namespace() const;
  const Loop& as_loop() const;
  const Function& as_function() const;

  // Throws: this is not `expected`, or is undefined.
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  template <typename T>
  static Value holding(Kind kind, T object);
  template <typename T>
  const T& held() const;
  void contain(const Value& part);

  Kind kind_ = Kind::kNone;
  bool is_markup_ = false;
  uint8_t nesting_ = 0;
  uint64_t bytes_ = 1;
  int64_t number_ = 0;                  // An integer, or the bits of a float.
  std::shared_ptr<const void> object_;  // Of the type that kind_ implies.
};

struct Loop {
  Value items;
  int64_t index;
};

// Python's ==.
bool operator==(const Value& left, const Value& right);
// nullptr if there is no such member.
const Value* find_member(const Members& members, const Value& key);
const Value* find_member(const Members& members, std::string_view key);
void set_member(Members& members, const Value& key, const Value& value);

}  // namespace lorafleet::text::jinja
