// `lorafleet adapter add`: uploads one adapter, or a tree of them over several connections.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "cli/client/actions.h"
#include "cli/client/adapters/source.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"
#include "cli/startup_report.h"

namespace lorafleet::cli::client {
namespace {

using enum Verdict::Kind;

constexpr int kMaxBusyAttempts = 120;
constexpr auto kBusyPause = std::chrono::milliseconds(500);

// Two uploads to one name would race for which is active.
void require_distinct_names(const std::vector<Source>& sources) {
  std::map<std::string_view, std::string_view> paths;
  for (const auto& [name, path] : sources) {
    if (const auto [other, is_new] = paths.emplace(name, path); !is_new) {
      throw InputError(
          fmt::format("{} and {} would both be named '{}'; move one away", other->second, path, name));
    }
  }
}

bool look_swapped(const std::string& name, const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(name, ignored) && !std::filesystem::exists(path, ignored) &&
         path.find('/') == std::string::npos;
}

std::vector<Source> find_sources(const Options& options) {
  options.require(options.operands.size() == (options.all.empty() ? 2 : 0), "NAME PATH, or --all DIR");
  options.require(!options.all.empty() || !look_swapped(options.operands[0], options.operands[1]),
                  "the NAME first, and then the PATH");
  std::vector<Source> sources = options.all.empty()
                                    ? std::vector<Source>{{options.operands[0], options.operands[1]}}
                                    : sources_below(options.all);
  for (Source& source : sources) source.name.insert(0, options.prefix);
  require_distinct_names(sources);
  return sources;
}

// Several keys share files, and go in one upload, so that the server takes all or none.
std::vector<sdk::UploadFile> files_of(const OpenSource& source) {
  std::set<std::string_view> names;
  std::vector<sdk::UploadFile> files;
  for (const model::ImportedAdapter& adapter : source.adapters()) {
    for (const model::ImportedFile& file : adapter.files) {
      if (names.insert(file.name).second) files.push_back({file.name, file.path});
    }
  }
  return files;
}

// Most of the server's reasons name the adapter already.
std::string refusal_line(const Verdict& verdict) {
  if (verdict.reason.find(fmt::format("'{}'", verdict.name)) != std::string::npos) return verdict.reason;
  return fmt::format("cannot load adapter '{}': {}", verdict.name, verdict.reason);
}

class Uploader {
 public:
  Uploader(const Options& options, std::vector<Source> sources)
      : options_(options), sources_(std::move(sources)), verdicts_(sources_.size()) {}

  // In the order of the sources. It stops early at a failure that is no adapter's fault.
  std::vector<Verdict> run() {
    if (options_.skip_unchanged) {
      for (const sdk::Adapter& adapter : sdk::Client(options_.server).adapters()) {
        if (!adapter.versions.empty()) newest_[adapter.name] = adapter.versions.back();
      }
    }
    std::vector<std::thread> threads(std::min<size_t>(options_.jobs, sources_.size()));
    for (std::thread& thread : threads) thread = std::thread([this] { work(); });
    for (std::thread& thread : threads) thread.join();
    progress_.clear();
    std::vector<Verdict> all;
    for (std::vector<Verdict>& some : verdicts_) std::ranges::move(some, std::back_inserter(all));
    return all;
  }

  std::exception_ptr failure() const { return failure_; }

 private:
  void work() {
    try {
      sdk::Client client(options_.server);
      while (const std::optional<size_t> index = take_next()) add_source(client, *index);
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  std::optional<size_t> take_next() {
    const std::lock_guard lock(mutex_);
    if (failure_ || next_ == sources_.size()) return std::nullopt;
    if (sources_.size() > 1) progress_.show_count(next_, sources_.size());
    return next_++;
  }

  void add_source(sdk::Client& client, size_t index) {
    const Source& source = sources_[index];
    try {
      const OpenSource opened(source.path, options_, scratch_);
      if (record_if_unchanged(index, opened)) return;
      const sdk::Adapter first = upload(client, source.name, files_of(opened));
      record(index, {.kind = kAdded, .name = first.name, .path = source.path, .found = first.shown});
      for (size_t i = 1; i < first.added.size(); ++i) {
        const sdk::Adapter other = client.adapter(first.added[i]);
        record(index, {.kind = kAdded, .name = other.name, .path = source.path, .found = other.shown});
      }
    } catch (const InputError& error) {
      record(index, {kRefused, source.name, source.path, error.what()});
    } catch (const sdk::Error& error) {
      if (error.kind() != sdk::Error::Kind::kRefused && error.kind() != sdk::Error::Kind::kLocal) throw;
      record(index, {kRefused, source.name, source.path, error.what()});
    }
  }

  bool record_if_unchanged(size_t index, const OpenSource& opened) {
    const Source& source = sources_[index];
    std::vector<Verdict> verdicts;
    for (const model::ImportedAdapter& adapter : opened.adapters()) {
      const auto newest = newest_.find(source.name_of(adapter));
      if (newest == newest_.end() ||
          newest->second.digest != model::digest_of(model::MappedAdapter(adapter).files()))
        return false;
      verdicts.push_back(
          {.kind = kUnchanged, .name = newest->first, .path = source.path, .found = newest->second});
    }
    for (Verdict& verdict : verdicts) record(index, std::move(verdict));
    return true;
  }

  sdk::Adapter upload(sdk::Client& client, const std::string& name,
                      const std::vector<sdk::UploadFile>& files) {
    const sdk::UploadOptions upload{.activate = !options_.stage,
                                    .qkv_layout = options_.qkv_layout,
                                    .ignore_unknown_keys = options_.ignore_unknown_keys,
                                    .keep = options_.keep.value_or(0),
                                    .note = options_.note.value_or(""),
                                    .labels = options_.labels};
    const sdk::Progress progress = sources_.size() == 1 ? progress_.bytes() : nullptr;
    for (int attempt = 1;; ++attempt) {
      try {
        return client.upload_files(name, files, upload, progress);
      } catch (const sdk::Error& error) {
        // After any other failure the version may exist, and a second upload would make another.
        if (error.status() != 429 || attempt == kMaxBusyAttempts) throw;
      }
      std::this_thread::sleep_for(kBusyPause);
    }
  }

  void record(size_t index, Verdict verdict) {
    const std::lock_guard lock(mutex_);
    progress_.clear();
    if (verdict.kind == kRefused) {
      print_error(one_line(refusal_line(verdict)));
    } else if (!options_.json) {
      print(verdict);
    }
    verdicts_[index].push_back(std::move(verdict));
  }

  void print(const Verdict& verdict) const {
    const sdk::AdapterVersion& found = verdict.found;
    const std::string id = fmt::format("{}@{}", one_line(verdict.name), found.version);
    if (verdict.kind == kUnchanged) {
      print_output("{} is unchanged\n", id);
    } else {
      print_output("{} is {}: {}, {}{}\n", id, options_.stage ? "staged" : "active",
                   format_bytes(found.bytes),
                   found.ranks.empty() ? "" : fmt::format("rank {} on ", ranks_of(found)),
                   one_line(targets_of(found)));
      for (const std::string& note : notes_on(found)) print_output("    {}\n", one_line(note));
    }
    std::fflush(stdout);
  }

  const Options& options_;
  const std::vector<Source> sources_;
  Scratch scratch_;
  std::map<std::string, sdk::AdapterVersion> newest_;  // By name, with --skip-unchanged.

  std::mutex mutex_;  // Over the rest, and the terminal.
  ProgressLine progress_{"Uploading"};
  size_t next_ = 0;
  std::vector<std::vector<Verdict>> verdicts_;  // By source.
  std::exception_ptr failure_;
};

}  // namespace

Exit add(const Options& options) {
  Uploader uploader(options, find_sources(options));
  const std::vector<Verdict> verdicts = uploader.run();
  const auto count = [&](Verdict::Kind kind) { return std::ranges::count(verdicts, kind, &Verdict::kind); };
  if (options.json && !verdicts.empty()) {
    print_output("{}\n", json_verdicts(verdicts));
  } else if (!options.all.empty() && !verdicts.empty()) {
    print_output("\n{} added, {} unchanged, {} refused{}\n", count(kAdded), count(kUnchanged),
                 count(kRefused),
                 uploader.failure() ? "; stopped early, and --skip-unchanged goes on from here" : "");
  }
  std::fflush(stdout);
  if (uploader.failure()) std::rethrow_exception(uploader.failure());
  return count(kRefused) == 0 ? Exit::kDone : Exit::kRefused;
}

}  // namespace lorafleet::cli::client
