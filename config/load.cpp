// Gathers a command's settings, and fills in the defaults that depend on others.
#include "config/load.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "config/values.h"

namespace lorafleet::config {
namespace {

namespace fs = std::filesystem;

// Two ways to size the pool: one source may use only one, and it overrides both in the sources below.
constexpr std::array<std::string_view, 2> kPoolSettings = {"pool-memory", "gpu-memory-utilization"};
// `serve` decides these for each of its workers.
constexpr std::array<std::string_view, 4> kNotForwarded = {"config", "merge", "metrics-port", "name"};

std::string variable(const Environment& environment, const std::string& name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

// No shell sees a path in a file, in a variable's quotes, or after NAME=.
std::string expand_home(const std::string& path, const Environment& environment) {
  const std::string home = variable(environment, "HOME");
  return !home.empty() && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

void overlay(Source& merged, const Source& source, Problems& problems) {
  const auto pool_settings =
      std::ranges::count_if(kPoolSettings, [&](auto name) { return source.contains(name); });
  if (pool_settings > 1) {
    problems.add(fmt::format("{} and {} both size the pool; give one",
                             source.at(kPoolSettings[0]).back().origin,
                             source.at(kPoolSettings[1]).back().origin));
  }
  if (pool_settings == 1) {
    for (const std::string_view name : kPoolSettings) merged.erase(name);
  }
  for (const auto& [name, values] : source) merged[name] = values;
}

Source gather(const Table& table, Command command, const std::vector<std::string>& arguments,
              const Environment& environment, Problems& problems) {
  Source above_file;
  overlay(above_file, read_variables(table, command, environment), problems);
  overlay(above_file, read_flags(table, command, arguments, problems), problems);
  Source merged;
  if (const auto file = above_file.find("config"); file != above_file.end()) {
    problems.note([&] {
      overlay(merged, read_file(table, command, expand_home(file->second.back().text, environment)),
              problems);
    });
  }
  overlay(merged, above_file, problems);
  return merged;
}

void apply(const Setting& setting, const GivenValue& value) {
  try {
    if (trim(value.text).empty()) throw InputError("the value is empty");
    setting.binding.set(value.text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", value.origin, error.what()));
  }
}

void expand_paths(Settings& settings, const Environment& environment) {
  const auto expand = [&](auto& path) { path = expand_home(path, environment); };
  expand(settings.role.model);
  expand(settings.role.link_keys);
  expand(settings.scheduler.data_dir);
  if (settings.gateway.api_keys) expand(*settings.gateway.api_keys);
  expand(settings.worker.disk_cache_dir);
  expand(settings.gateway.ssl_certfile);
  expand(settings.gateway.ssl_keyfile);
  if (settings.gateway.chat_template) expand(*settings.gateway.chat_template);
  for (NamedAdapter& adapter : settings.scheduler.adapters) expand(adapter.path);
  for (fs::path& root : settings.scheduler.adapter_roots) expand(root);
}

bool is_plain(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_' ||
         letter == '.';
}

bool is_hub_id(std::string_view model) {
  const auto is_name = [](std::string_view name) {
    return !name.empty() && name.size() <= 96 && !name.starts_with('.') &&
           std::ranges::all_of(name, is_plain);
  };
  const size_t slash = model.find('/');
  if (slash == std::string_view::npos) return is_name(model);
  return is_name(model.substr(0, slash)) && is_name(model.substr(slash + 1));
}

// FNV-1a: unlike std::hash, it is the same in every build.
uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

// An id stands as it is. A folder gets one short name, however its path is spelled.
std::string data_folder_name(const std::string& model) {
  std::error_code missing;
  const fs::path folder = fs::canonical(model, missing);
  if (missing && is_hub_id(model)) return model;
  const fs::path path = missing ? fs::path(model) : folder;
  std::string name = path.filename().string().substr(0, 64);
  std::ranges::replace_if(name, [](char letter) { return !is_plain(letter); }, '_');
  return fmt::format("{}-{:016x}", name, stable_hash(path.string()));
}

fs::path default_data_dir(const std::string& model, const Environment& environment) {
  fs::path data_home = variable(environment, "XDG_DATA_HOME");
  // The XDG specification has a relative path ignored.
  if (!data_home.is_absolute()) {
    const fs::path home = variable(environment, "HOME");
    if (home.empty()) throw InputError("neither XDG_DATA_HOME nor HOME is set; give --data-dir");
    data_home = home / ".local/share";
  }
  return data_home / "lorafleet" / data_folder_name(model);
}

void complete(Settings& settings, Command command, const Environment& environment) {
  const auto require = [&](const std::string& value, std::string_view what) {
    if (value.empty()) throw InputError(fmt::format("`lorafleet {}` needs {}", command_name(command), what));
  };
  require(settings.role.model, "a MODEL: a folder or a Hugging Face id");
  if (settings.worker.dry_run) return;
  if (settings.worker.disk_cache_dir.empty())
    settings.worker.disk_cache_dir = cache_folder(environment, "adapters");
  settings.role.digest_cache_dir = cache_folder(environment, "digests");
  if (command == Command::kGateway || command == Command::kWorker) {
    require(settings.worker.scheduler, "--scheduler tcp://HOST:PORT");
    return;
  }
  SchedulerSettings& scheduler = settings.scheduler;
  if (command == Command::kServe && scheduler.listen.empty()) scheduler.listen = "tcp://127.0.0.1:0";
  require(scheduler.listen, "--listen tcp://HOST:PORT");
  // `serve` with no --replicas.
  if (command == Command::kServe && settings.replicas > 0 && !scheduler.max_replicas)
    scheduler.max_replicas = scheduler.min_replicas = settings.replicas;
  if (scheduler.max_replicas && *scheduler.max_replicas < scheduler.min_replicas) {
    throw InputError(fmt::format("--min-replicas {} is above --max-replicas {}", scheduler.min_replicas,
                                 *scheduler.max_replicas));
  }
  if (scheduler.data_dir.empty()) scheduler.data_dir = default_data_dir(settings.role.model, environment);
}

}  // namespace

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

fs::path cache_folder(const Environment& environment, const char* name) {
  const fs::path cache_home = variable(environment, "XDG_CACHE_HOME");
  if (cache_home.is_absolute()) return cache_home / "lorafleet" / name;
  const fs::path home = variable(environment, "HOME");
  return home.empty() ? home : home / ".cache/lorafleet" / name;
}

Settings load_settings(Command command, const std::vector<std::string>& arguments,
                       const Environment& environment) {
  Problems problems;
  Settings settings = load_settings(command, arguments, environment, problems);
  problems.throw_if_any();
  return settings;
}

Settings load_settings(Command command, const std::vector<std::string>& arguments,
                       const Environment& environment, Problems& problems) {
  Settings settings;
  const Table table = make_table(settings);
  for (const auto& [name, values] : gather(table, command, arguments, environment, problems)) {
    const Setting& setting = *find_setting(table, name);
    for (const GivenValue& value : values) problems.note([&] { apply(setting, value); });
    if (command == Command::kServe && setting.group.includes(Command::kWorker) &&
        std::ranges::count(kNotForwarded, name) == 0) {
      settings.worker_flags.push_back(fmt::format("--{}={}", name, values.back().text));
    }
  }
  expand_paths(settings, environment);
  if (!settings.gateway.ssl_keyfile.empty() && settings.gateway.ssl_certfile.empty())
    problems.add("--ssl-keyfile needs --ssl-certfile");
  // A value that was refused would be reported again, as missing.
  if (problems.empty()) problems.note([&] { complete(settings, command, environment); });
  return settings;
}

std::vector<std::string> apply_settings(const Table& table, Command command,
                                        const std::vector<std::string>& arguments,
                                        const Environment& environment) {
  std::vector<std::string> operands;
  Problems problems;
  for (const auto& [name, values] : gather(table, command, arguments, environment, problems)) {
    for (const GivenValue& value : values) {
      if (name == kOperands) {
        operands.push_back(value.text);
      } else {
        problems.note([&, &name = name] { apply(*find_setting(table, name), value); });
      }
    }
  }
  problems.throw_if_any();
  return operands;
}

std::string help_text(Command command) {
  Settings defaults;
  return describe_flags(make_table(defaults), command);
}

}  // namespace lorafleet::config
