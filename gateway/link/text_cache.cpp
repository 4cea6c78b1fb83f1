// Fetches, verifies, parses and keeps adapters' text files.
#include "gateway/link/text_cache.h"

#include <fmt/format.h>

#include "adapter/text.h"

namespace lorafleet::gateway {
namespace {

// A request keeps its own entry alive past its eviction.
constexpr uint64_t kMaxCachedBytes = uint64_t{128} << 20;
constexpr uint64_t kMinEntryBytes = 16 << 10;
constexpr int kMaxBreaks = 1;

TextCache::Model read_model(const ServedModel& base, const messages::ContentSummary& summary,
                            const std::vector<std::string>& contents) {
  std::vector<model::AdapterFile> files;
  files.reserve(summary.text_files.size());
  for (const std::string& name : summary.text_files)
    files.push_back({name, std::as_bytes(std::span(contents.at(files.size())))});
  if (model::digest_of(files) != summary.text_digest) throw InputError("its stored files are damaged");
  const auto with_tokenizer = summary.own_tokens ? model::WithTokenizer::kYes : model::WithTokenizer::kNo;
  return std::make_shared<const ServedModel>(
      with_vocab(with_text(base, model::load_adapter_text(base.folder, files, with_tokenizer,
                                                          base.tokenizer ? &*base.tokenizer : nullptr)),
                 summary.vocab));
}

uint64_t cost_of(const ServedModel& model, bool own_tokens) {
  constexpr uint64_t kBytesPerTemplateByte = 16;
  return kMinEntryBytes + (own_tokens && model.tokenizer ? model.tokenizer->own_bytes() : 0) +
         (model.chat_template ? kBytesPerTemplateByte * model.chat_template->source().size() : 0);
}

ApiError failure(int status, std::string_view cause) {
  return {status, fmt::format("cannot use the adapter's tokenizer or chat template: {}", cause)};
}

}  // namespace

TextCache::TextCache(Model base, RelayThread& link) : base_(std::move(base)), link_(link) {}

void TextCache::get(Relay& relay, const ResolvedAdapters& adapters, std::function<void(const Result&)> done) {
  if (!adapters.alone) return done(base_);
  const messages::ContentSummary& summary = adapters.alone->summary;
  if (summary.text_digest.empty()) {
    return done(summary.vocab == base_->vocab
                    ? base_
                    : std::make_shared<const ServedModel>(with_vocab(*base_, summary.vocab)));
  }
  const std::string& owner = adapters.adapters.at(0).owner;
  const Key key(owner, summary.text_digest, summary.vocab);
  if (const Model* cached = cached_.use(key)) return done(*cached);
  const auto [fetch, is_new] = fetches_.try_emplace(key, Fetch{.version = *adapters.alone});
  fetch->second.waiters.push_back(std::move(done));
  if (!is_new) return;
  lines_[owner].push_back(key);
  if (lines_[owner].size() == 1) read_next(relay, key);
}

void TextCache::read_next(Relay& relay, const Key& key) {
  Fetch& fetch = fetches_.at(key);
  const std::vector<std::string>& names = fetch.version.summary.text_files;
  if (fetch.files.size() > names.size()) return parse(key);
  const auto on_reply = [this, &relay, &fetch, key](const messages::CallReply& reply) {
    if (reply.status == 200) {
      fetch.files.back() += reply.bytes;
      if (reply.bytes.size() < messages::kChunkBytes) fetch.files.emplace_back();
    } else if (reply.status != 503 || ++fetch.breaks > kMaxBreaks) {
      return finish(relay, key, failure(reply.status, reply.message));
    }
    read_next(relay, key);
  };
  relay.call(messages::ReadFile{.digest = fetch.version.digest,
                                .name = names[fetch.files.size() - 1],
                                .offset = fetch.files.back().size()},
             on_reply, Time::clock::now());
}

void TextCache::parse(const Key& key) {
  Fetch& fetch = fetches_.at(key);
  parser_.post(
      std::get<0>(key), [this, key, summary = fetch.version.summary, contents = std::move(fetch.files)] {
        Result result;
        uint64_t bytes = 0;
        try {
          result = read_model(*base_, summary, contents);
          bytes = cost_of(*std::get<Model>(result), summary.own_tokens);
        } catch (const std::exception& error) {
          result = failure(500, error.what());
        }
        link_.post([this, key, result, bytes](Relay& relay, Time) { finish(relay, key, result, bytes); });
      });
}

void TextCache::finish(Relay& relay, const Key& key, const Result& result, uint64_t bytes) {
  if (const auto* model = std::get_if<Model>(&result)) {
    cached_.make_room(bytes, kMaxCachedBytes);
    cached_.put(key, *model, bytes);
  }
  const auto fetch = fetches_.extract(key);
  for (const auto& done : fetch.mapped().waiters) done(result);
  const auto line = lines_.find(std::get<0>(key));
  line->second.pop_front();
  if (!line->second.empty()) return read_next(relay, Key(line->second.front()));
  lines_.erase(line);
}

}  // namespace lorafleet::gateway
