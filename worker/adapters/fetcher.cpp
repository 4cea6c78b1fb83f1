// Asks for one chunk at a time, and verifies the whole.
#include "worker/adapters/fetcher.h"

#include <utility>

#include "base/error.h"

namespace lorafleet::worker {
namespace {

messages::ConnectionSetup for_content(messages::ConnectionSetup setup) {
  setup.kind = messages::PeerKind::kContent;
  return setup;
}

// `bytes` are the files, end to end.
Content content_of(const std::vector<messages::ContentFile>& listing, std::string bytes) {
  const auto storage = std::make_shared<const std::string>(std::move(bytes));
  Content content{.storage = storage};
  std::span<const std::byte> rest = std::as_bytes(std::span(*storage));
  for (const messages::ContentFile& file : listing) {
    content.files.push_back({file.name, rest.first(file.size)});
    rest = rest.subspan(file.size);
  }
  return content;
}

}  // namespace

Fetcher::Fetcher(messages::ConnectionSetup setup) : connection_(for_content(std::move(setup)), events()) {}

messages::ConnectionEvents Fetcher::events() {
  return {.on_up = [this](messages::Epoch epoch) { set_epoch(epoch); },
          .on_message =
              [this](messages::Message message) {
                const std::scoped_lock lock(mutex_);
                if (auto* chunk = std::get_if<messages::Chunk>(&message)) chunk_ = std::move(*chunk);
                changed_.notify_all();
              },
          .on_down = [this](const std::string&) { set_epoch(std::nullopt); },
          // The worker's other link is refused too, and that ends the process.
          .on_refused = [](const std::string&) {}};
}

void Fetcher::set_epoch(std::optional<messages::Epoch> epoch) {
  const std::scoped_lock lock(mutex_);
  epoch_ = epoch;
  changed_.notify_all();
}

bool Fetcher::linked() const {
  const std::scoped_lock lock(mutex_);
  return epoch_.has_value();
}

std::optional<messages::Chunk> Fetcher::fetch_chunk(const messages::FetchChunk& wanted,
                                                    const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  chunk_.reset();
  const auto arrived = [&] {
    return chunk_ && chunk_->digest == wanted.digest && chunk_->offset == wanted.offset;
  };
  while (!arrived()) {
    changed_.wait(lock, stop, [this] { return epoch_.has_value(); });
    if (stop.stop_requested()) return std::nullopt;
    const messages::Epoch asked_in = *epoch_;
    connection_.send(asked_in, wanted);
    changed_.wait(lock, stop, [&] { return arrived() || epoch_ != asked_in; });
  }
  return std::exchange(chunk_, std::nullopt);
}

std::optional<Content> Fetcher::fetch(const std::string& digest, const std::stop_token& stop) {
  std::vector<messages::ContentFile> listing;
  std::string bytes;
  uint64_t size = 0;
  while (true) {
    auto chunk = fetch_chunk({.digest = digest, .offset = bytes.size()}, stop);
    if (!chunk) return std::nullopt;
    if (!chunk->error.empty()) throw InputError("the scheduler cannot read its files: " + chunk->error);
    if (bytes.empty()) {
      listing = std::move(chunk->files);
      for (const messages::ContentFile& file : listing) size += file.size;
      bytes.reserve(size);
    }
    bytes += chunk->bytes;
    if (chunk->bytes.empty() || bytes.size() >= size) break;
  }
  if (bytes.size() == size) {
    Content content = content_of(listing, std::move(bytes));
    if (model::digest_of(content.files) == digest) return content;
  }
  throw InputError("its stored files are damaged (they do not match their digest); load it again");
}

}  // namespace lorafleet::worker
