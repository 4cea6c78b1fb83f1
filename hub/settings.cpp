// An empty variable counts as unset.
#include "hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/error.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

// The first of them that is set.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

fs::path home_folder() {
  if (const auto home = variable({"HOME"})) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  if (found == nullptr) throw InputError("there is no home folder for Hugging Face's cache; set HF_HOME");
  return entry.pw_dir;
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const std::optional<std::string> value = variable(names);
  if (!value) return std::nullopt;
  return value->starts_with("~/") ? home_folder() / value->substr(2) : fs::path(*value);
}

fs::path hugging_face_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  const std::optional<fs::path> caches = path_variable({"XDG_CACHE_HOME"});
  return (caches ? *caches : home_folder() / ".cache") / "huggingface";
}

// Reading one word drops the line ends that a pasted token has, which would break the header.
std::string read_token() {
  std::string token;
  if (const auto stated = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    std::istringstream(*stated) >> token;
  } else {
    const std::optional<fs::path> file = path_variable({"HF_TOKEN_PATH"});
    std::ifstream(file ? *file : hugging_face_home() / "token") >> token;
  }
  return token;
}

bool is_true(const std::string& value) {
  constexpr std::array kSpellings = {"1", "on", "yes", "true"};
  return std::ranges::any_of(kSpellings,
                             [&](const char* spelling) { return strcasecmp(value.c_str(), spelling) == 0; });
}

int seconds_variable(const char* name, int if_unset) {
  constexpr long kHour = 3600;
  const long seconds = std::strtol(variable({name}).value_or("").c_str(), nullptr, 10);
  return seconds > 0 ? static_cast<int>(std::min(seconds, kHour)) : if_unset;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  const std::optional<fs::path> cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  settings.cache = cache ? *cache : hugging_face_home() / "hub";
  settings.token = read_token();
  settings.offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or(""));
  settings.lookup_timeout_s = seconds_variable("HF_HUB_ETAG_TIMEOUT", 10);
  settings.download_timeout_s = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", 30);
  return settings;
}

}  // namespace lorafleet::model
