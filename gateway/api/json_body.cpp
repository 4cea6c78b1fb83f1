// Builds values from the parser's events. The library's own builder searches an object for each key that it
// adds.
#include "gateway/api/json_body.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

class BodyBuilder {
 public:
  using Json = nlohmann::ordered_json;

  explicit BodyBuilder(int max_depth) : max_depth_(max_depth) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  bool string(std::string& value) {
    count_large_value();
    return add(std::move(value));
  }

  bool key(std::string& key) {
    count_large_value();
    open_.back().keys.push_back(std::move(key));
    if (open_.back().keys.size() <= kMaxMembers) return true;
    throw ApiError(400, fmt::format("a JSON object has more members than the limit of {}", kMaxMembers));
  }

  bool end_array() {
    Json array = std::move(open_.back().values);
    open_.pop_back();
    return add(std::move(array));
  }

  bool end_object() {
    Open members = std::move(open_.back());
    open_.pop_back();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> places;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& place = places[members.keys[i]];
      if (place == nullptr) place = &object.emplace_back(members.keys[i], nullptr).second;
      *place = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view what = error.what();  // "[json.exception.ID] REASON"
    throw ApiError(400, "the body is not valid JSON: " + clipped(what.substr(what.find(' ') + 1), 300));
  }

  Json take() { return std::move(open_.front().values.front()); }

 private:
  static constexpr size_t kMaxMembers = 2048;  // An object finds its keys by linear search.
  static constexpr size_t kMaxValues = size_t{1} << 21;
  static constexpr size_t kMaxLargeValues = size_t{1} << 18;  // Each takes memory of its own.

  struct Open {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (std::ssize(open_) > max_depth_)
      throw ApiError(400, fmt::format("the JSON's nesting is deeper than the limit of {}", max_depth_));
    count_large_value();
    open_.emplace_back();
    return true;
  }

  bool add(Json value) {
    if (++values_ > kMaxValues)
      throw ApiError(400, fmt::format("the JSON has more values than the limit of {}", kMaxValues));
    open_.back().values.push_back(std::move(value));
    return true;
  }

  void count_large_value() {
    if (++large_values_ <= kMaxLargeValues) return;
    throw ApiError(400, fmt::format("the JSON has more strings, keys, lists and objects than the limit of {}",
                                    kMaxLargeValues));
  }

  int max_depth_;
  std::vector<Open> open_ = std::vector<Open>(1);  // The first takes the whole value.
  size_t values_ = 0;
  size_t large_values_ = 0;
};

}  // namespace

nlohmann::ordered_json parse_json_body(std::string_view text, int max_depth) {
  BodyBuilder builder(max_depth);
  nlohmann::ordered_json::sax_parse(text.begin(), text.end(), &builder);
  return builder.take();
}

}  // namespace lorafleet::gateway
