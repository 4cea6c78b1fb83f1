// A HEAD on /ID/resolve/REVISION/FILE gives the commit, the file's checksum and its size; a GET gives the
// file.
#include "hub/repository.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/json.h"

namespace lorafleet::model {
namespace {

// A large file's redirect to the storage service has all that a HEAD is after.
constexpr std::string_view kLinkedSize = "x-linked-size";
constexpr std::string_view kErrorCode = "x-error-code";
constexpr size_t kMaxListingBytes = 16 << 20;

std::string percent_encoded(std::string_view text, unsigned char kept = '.') {
  std::string encoded;
  for (const unsigned char c : text) {
    const bool is_plain = std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-' || c == kept;
    encoded += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return encoded;
}

std::string first_header(const http::DownloadReply& reply, std::string_view name,
                         std::string_view otherwise) {
  return reply.header(reply.headers.contains(name) ? name : otherwise);
}

std::string etag_of(const http::DownloadReply& reply) {
  std::string etag = first_header(reply, "x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<uint64_t> announced_size(const http::DownloadReply& reply) {
  const std::string text = first_header(reply, kLinkedSize, "content-length");
  uint64_t size = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), size).ec != std::errc()) return std::nullopt;
  return size;
}

bool is_found(const http::DownloadReply& reply) {
  return reply.status == 200 || (reply.status < 400 && reply.headers.contains(kLinkedSize));
}

}  // namespace

Repository::Repository(HubSettings settings, std::string id, const std::string& revision,
                       const std::string& first, uint64_t max_bytes)
    : settings_(std::move(settings)),
      id_(std::move(id)),
      cache_(settings_.cache, id_),
      max_bytes_(max_bytes) {
  invariant(is_repository_id(id_), "a repository's id was checked");
  if (!is_revision(revision))
    throw InputError(fmt::format("{} is not a branch, a tag or a commit", in_quotes(revision)));
  if (!settings_.offline) {
    resolve(revision, first);
  } else if (!fall_back_to_cache(revision, first, "HF_HUB_OFFLINE is set")) {
    refuse_if_meant_as_path(first);
    throw InputError(fmt::format(
        "there is no folder {}, nor is its revision {} in the cache at {}, and HF_HUB_OFFLINE is set", id_,
        revision, settings_.cache.string()));
  }
}

void Repository::resolve(const std::string& revision, const std::string& first) {
  const auto falls_back = [&](const std::string& reason) {
    if (!fall_back_to_cache(revision, first, reason)) return false;
    spdlog::warn("using the cached copy of {}, since {}", id_, reason);
    return true;
  };
  http::DownloadReply reply;
  try {
    with_retries([&] {
      try {
        reply = look_up(revision, first);
      } catch (const http::NetworkError& error) {
        if (!falls_back(fmt::format("the hub cannot be reached ({})", error.what()))) throw;
      }
    });
  } catch (const http::NetworkError& error) {
    refuse_if_meant_as_path(first);
    throw InputError(
        fmt::format("there is no folder {}, it is not in the cache, and the hub cannot be reached: {}", id_,
                    error.what()));
  }
  if (!offline_reason_.empty()) return;

  if (!is_found(reply) && reply.header(kErrorCode) != "EntryNotFound") {
    if (reply.header(kErrorCode) != "RevisionNotFound" &&
        falls_back(fmt::format("the hub answers {}", reply.status)))
      return;
    refuse(reply, revision, first);
  }
  commit_ = reply.header("x-repo-commit");
  if (!is_commit(commit_)) {
    if (!is_found(reply)) throw InputError(fmt::format("{} has no {}", id_, first));
    // A captive portal answers like this.
    if (falls_back("the hub's reply names no commit")) return;
    throw InputError(
        fmt::format("{} does not answer like Hugging Face's hub: its reply for {} names no commit",
                    settings_.endpoint, id_));
  }
  // A revision never points to a snapshot that lacks its first file.
  if (fetch(first)) cache_.record_commit(revision, commit_);
}

bool Repository::fall_back_to_cache(const std::string& revision, const std::string& first,
                                    const std::string& reason) {
  const std::optional<std::string> commit = cache_.commit_of(revision);
  if (!commit || !exists(cache_.snapshot(*commit))) return false;
  if (!exists(cache_.snapshot(*commit) / first) && !cache_.is_known_absent(*commit, first)) return false;
  commit_ = *commit;
  offline_reason_ = reason;
  return true;
}

http::DownloadSource Repository::source_of(const std::string& revision, const std::string& file,
                                           int timeout_s) const {
  return {fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_, percent_encoded(revision),
                      percent_encoded(file, '/')),
          settings_.token, timeout_s};
}

http::DownloadReply Repository::look_up(const std::string& revision, const std::string& file) {
  http::DownloadReply reply =
      downloader_.head(source_of(revision, file, settings_.lookup_timeout_s), kLinkedSize);
  if (is_passing_fault(reply.status)) {
    throw BusyError(fmt::format("{} answers {} for {} of {}", settings_.endpoint, reply.status, file, id_),
                    reply);
  }
  return reply;
}

// A failure here is never taken for absence: the model would be served without, say, its chat template.
std::optional<RemoteFile> Repository::find_remote(const std::string& file) {
  if (settings_.offline || cache_.is_known_absent(commit_, file)) return std::nullopt;
  if (found_.contains(file)) return found_.at(file);
  http::DownloadReply reply;
  try {
    with_retries([&] { reply = look_up(commit_, file); });
  } catch (const http::NetworkError& error) {
    if (offline_reason_.empty()) throw;
    throw InputError(fmt::format(
        "{} of {} is not in the cache, and the hub cannot say whether it exists ({}); set HF_HUB_OFFLINE=1 "
        "to go on with the cache as it is",
        file, id_, error.what()));
  }
  if (reply.status == 404) {
    if (reply.header(kErrorCode) == "EntryNotFound") cache_.record_absent(commit_, file);
    return std::nullopt;
  }
  if (!is_found(reply)) refuse(reply, commit_, file);
  const std::optional<uint64_t> size = announced_size(reply);
  if (!size || !is_etag(etag_of(reply))) {
    throw InputError(fmt::format("the hub gives no usable size and ETag for {} of {}", file, id_));
  }
  return found_[file] = {file, source_of(commit_, file, settings_.download_timeout_s), etag_of(reply), *size};
}

// An id whose first part is a folder here is more likely a mistyped path.
void Repository::refuse_if_meant_as_path(const std::string& file) const {
  std::error_code ignored;
  if (!std::filesystem::is_directory(id_.substr(0, id_.find('/')), ignored)) return;
  throw NotFoundError(fmt::format("there is no file or folder {}; check the path",
                                  (std::filesystem::path(id_) / file).parent_path().string()));
}

void Repository::refuse(const http::DownloadReply& reply, const std::string& revision,
                        const std::string& file) const {
  const std::string code = reply.header(kErrorCode);
  const std::string_view token_advice =
      settings_.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN gives access to it";
  if (code == "GatedRepo") {
    throw InputError(fmt::format("{} is gated: accept its terms at {}/{}, and {}", id_, settings_.endpoint,
                                 id_, token_advice));
  }
  if (code == "RevisionNotFound") throw NotFoundError(fmt::format("{} has no revision {}", id_, revision));
  if (commit_.empty()) refuse_if_meant_as_path(file);
  // The hub answers 401 for a repository that does not exist, so as not to reveal private ones.
  if (reply.status == 401 || reply.status == 404) {
    throw NotFoundError(fmt::format(
        "there is no folder {}, and {} has no such repository with {} at revision {}; if it is private, {}",
        id_, settings_.endpoint, file, revision, token_advice));
  }
  throw InputError(fmt::format("there is no folder {}, and {} answers {} for its {}", id_, settings_.endpoint,
                               reply.status, file));
}

void Repository::count_bytes(const std::string& file, uint64_t size) {
  uint64_t others = 0;
  for (const auto& [name, bytes] : sizes_) others += name != file ? bytes : 0;
  if (size > max_bytes_ - others) {
    throw InputError(fmt::format("{} is too large: its {} of {} bytes takes it over the limit of {}", id_,
                                 file, size, max_bytes_));
  }
  sizes_[file] = size;
}

std::vector<std::string> Repository::list(const std::string& subfolder) {
  std::vector<std::byte> listing;
  http::DownloadReply reply;
  const http::DownloadSource source{
      fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, id_, commit_), settings_.token,
      settings_.lookup_timeout_s};
  const auto download = [&] {
    listing.clear();
    reply = downloader_.get(source, 0, [&](std::span<const std::byte> bytes) {
      if (listing.size() > kMaxListingBytes) throw InputError(fmt::format("{} has too many files", id_));
      listing.insert(listing.end(), bytes.begin(), bytes.end());
    });
    if (is_passing_fault(reply.status))
      throw BusyError(fmt::format("{} answers {} for the files of {}", settings_.endpoint, reply.status, id_),
                      reply);
  };
  if (offline_reason_.empty()) with_retries(download);

  std::vector<std::string> names;
  if (reply.status != 200) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder() / subfolder, ignored))
      names.push_back(entry.path().filename());
    return names;
  }
  within("the hub's list of files", [&] {
    const Json info = Json::parse(listing);
    for (const Json& file : info.at("siblings").as_list()) {
      const std::string& path = file.at("rfilename").as_text();
      if (path.starts_with(subfolder)) names.push_back(path.substr(subfolder.size()));
    }
  });
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with('.') ||
           std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == '/'; });
  });
  return names;
}

bool Repository::has(const std::string& file) { return exists(folder() / file) || find_remote(file); }

bool Repository::fetch(const std::string& file) {
  if (exists(folder() / file)) {
    count_bytes(file, file_size(folder() / file));
    return true;
  }
  const std::optional<RemoteFile> remote = find_remote(file);
  if (!remote) return false;
  count_bytes(file, remote->size);
  const Descriptor lock = cache_.lock(remote->etag, file);
  if (!exists(cache_.blob(remote->etag))) download_blob(downloader_, *remote, cache_.blob(remote->etag));
  cache_.link(commit_, file, remote->etag);
  return true;
}

void Repository::require(const std::string& file) {
  if (fetch(file)) return;
  refuse_if_offline(file);
  throw InputError(fmt::format("{} has no {}", id_, file));
}

void Repository::refuse_if_offline(const std::string& file) const {
  if (offline_reason_.empty()) return;
  throw InputError(fmt::format("{} of {} is not in the cache, and {}", file, id_, offline_reason_));
}

}  // namespace lorafleet::model
