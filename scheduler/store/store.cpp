// Content is on disk before the row that names it commits.
#include "scheduler/store/store.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>
#include <set>

#include "model/adapter_text.h"
#include "model/lowering.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameBytes = 256;
constexpr const char* kContent = "content";

model::Descriptor lock_data_folder(const fs::path& folder) {
  try {
    fs::create_directories(folder / kContent);
    if (auto lock = try_lock(folder)) return std::move(*lock);
  } catch (const fs::filesystem_error& error) {
    throw InputError(
        fmt::format("cannot use the data folder {}: {}", folder.string(), error.code().message()));
  }
  throw InputError(
      fmt::format("the data folder {} is locked by another scheduler; stop that one, or give this one "
                  "another --data-dir",
                  folder.string()));
}

void check_name(const std::string& name) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    throw InputError(
        fmt::format("a name has 1 to {} bytes, and this one has {}", kMaxNameBytes, name.size()));
  }
  if (const size_t at = name.find_first_of(",@:"); at != std::string::npos) {
    throw InputError(fmt::format("a name may not hold '{}'", name[at]));
  }
  if (std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    throw InputError("a name may not hold a control character");
  }
}

// Turns whatever `action` throws into a reply.
StoreOutcome answer(messages::CallId call, const std::string& failure,
                    const std::function<StoreOutcome()>& action) {
  const auto refuse = [&](int status, const std::exception& error) {
    return StoreOutcome{.reply = {call, status, fmt::format("{}: {}", failure, error.what())}};
  };
  try {
    return action();
  } catch (const ForbiddenError& error) {
    return refuse(403, error);
  } catch (const NotFoundError& error) {
    return refuse(404, error);
  } catch (const InputError& error) {
    return refuse(400, error);
  } catch (const std::exception& error) {
    spdlog::error("{}: {}", failure, error.what());
    return refuse(500, error);
  }
}

}  // namespace

Store::Store(config::SchedulerSettings settings, BaseModel base)
    : settings_(std::move(settings)),
      base_(std::move(base)),
      lock_(lock_data_folder(settings_.data_dir)),
      database_(settings_.data_dir / "catalog.sqlite"),
      content_(settings_.data_dir / kContent),
      first_epoch_{database_.count_start() << 32} {
  for (const fs::path& root : settings_.adapter_roots) {
    std::error_code ignored;
    if (!fs::is_directory(root, ignored))
      throw InputError(fmt::format("--adapter-root {} is not a folder", root.string()));
  }
}

StoreChange Store::open() {
  add_command_line_adapters();
  StoreChange change;
  std::map<std::string, std::string> faults;  // By digest; empty for content that can be served.
  for (const std::string& digest : content_.digests()) {
    std::string& fault = faults[digest];
    try {
      Imported stored{.content = {.digest = digest}};
      content_.inspect(digest, inspector(stored));
      change.content.push_back(stored.content);
    } catch (const std::exception& error) {
      fault = error.what();
    }
  }
  for (messages::CatalogEntry& entry : database_.entries()) {
    const std::string& fault = faults.try_emplace(entry.digest, "its files are missing").first->second;
    if (fault.empty()) {
      change.names.added.push_back(std::move(entry));
    } else {
      spdlog::error("the stored adapter '{}' is not served: {}", entry.name, fault);
    }
  }
  return change;
}

void Store::add_command_line_adapters() {
  std::set<std::string> seen;
  for (const auto& [name, path, qkv_layout] : settings_.adapters) {
    try {
      check_name(name);
      if (!seen.insert(name).second) throw InputError("that name is given twice");
      const Imported imported = import(path, Caller::kCommandLine);
      const auto earlier = database_.find(name);
      if (!earlier || earlier->digest != imported.content.digest) name_next_version(name, path, imported);
    } catch (const std::exception& error) {
      throw InputError(fmt::format("cannot load adapter '{}' from {}: {}", name, path, error.what()));
    }
  }
}

StoreOutcome Store::add(const messages::AddAdapter& call) {
  return answer(call.call, fmt::format("cannot load adapter '{:.256}'", call.name), [&]() -> StoreOutcome {
    check_name(call.name);
    if (!call.replace && database_.find(call.name)) {
      throw InputError("that name is already taken; unload it first, or set load_inplace to replace it");
    }
    const Imported imported =
        import(call.path, call.private_gateway ? Caller::kPrivateGateway : Caller::kOtherGateway);
    const messages::CatalogEntry entry = name_next_version(call.name, call.path, imported);
    std::string text =
        fmt::format("Success: LoRA adapter '{}' added as version {}.", entry.name, entry.version);
    for (const std::string& warning : imported.warnings) text += " Warning: " + warning;
    return {.change = {.content = {imported.content}, .names = {.added = {entry}}},
            .reply = {call.call, 200, text}};
  });
}

StoreOutcome Store::remove(const messages::RemoveAdapter& call) {
  return answer(call.call, fmt::format("cannot unload adapter '{:.256}'", call.name), [&]() -> StoreOutcome {
    if (!database_.remove(call.name)) throw NotFoundError("no adapter has that name");
    spdlog::info("unloaded adapter '{}'", call.name);
    return {.change = {.names = {.removed = {call.name}}},
            .reply = {call.call, 200, fmt::format("Success: LoRA adapter '{}' removed.", call.name)}};
  });
}

void Store::collect(const std::string& digest) {
  try {
    if (!database_.names_digest(digest)) content_.remove(digest);
  } catch (const std::exception& error) {
    spdlog::warn("cannot delete unused adapter content: {}", error.what());
  }
}

Store::Imported Store::import(const std::string& path, Caller caller) const {
  const AdapterSource source = find_source(settings_, path, caller);
  if (model::has_text_files(source.names)) model::require_text_of_base(source.folder, base_.text_folder());
  Imported imported;
  imported.content.digest = content_.add(source.folder, source.names, inspector(imported));
  return imported;
}

ContentFolder::Inspector Store::inspector(Imported& into) const {
  return [this, &into](std::span<const model::AdapterFile> files) {
    model::Adapter adapter = model::read_adapter(base_.spec, files, base_.adapters);
    const model::AdapterLayout layout = model::layout_of(base_.spec, adapter);
    into.content.size = {.tiles = layout.tiles,
                         .max_groups = layout.max_groups,
                         .vocab = adapter.vocab,
                         .runs_alone = !adapter.runs_alone.empty()};
    into.warnings = std::move(adapter.warnings);
  };
}

messages::CatalogEntry Store::name_next_version(const std::string& name, const std::string& path,
                                                const Imported& imported) {
  const auto earlier = database_.find(name);
  messages::CatalogEntry entry{.name = name,
                               .version = earlier ? earlier->version + 1 : 1,
                               .digest = imported.content.digest,
                               .path = path,
                               .created_s = std::time(nullptr)};
  database_.put(entry);
  spdlog::info("loaded adapter '{}' as version {}, digest {:.12}", name, entry.version, entry.digest);
  for (const std::string& warning : imported.warnings) spdlog::warn("adapter '{}': {}", name, warning);
  return entry;
}

}  // namespace lorafleet::scheduler
