// Reads a pickle as data. Nothing that it names is imported or called: a call is only written down.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::model {

// Values may refer to each other in circles.
struct PickleValue {
  enum class Kind : uint8_t {
    kNone,
    kInteger,
    kReal,
    kText,
    kTuple,
    kList,
    kDict,
    kGlobal,
    kCall,
    kPersistent
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;  // Booleans too.
  std::string text;     // A global's is MODULE.NAME.
  // A dict's keys and values by turns; a call's global and its tuple; a persistent id's value.
  std::vector<const PickleValue*> items;
};

class Pickle {
 public:
  using GlobalFilter = std::function<bool(std::string_view name)>;

  // Throws InputError, naming any global but collections.OrderedDict that is not allowed.
  Pickle(std::span<const std::byte> bytes, const GlobalFilter& is_allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace lorafleet::model
