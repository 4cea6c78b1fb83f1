// Keys made of tagged fields, and the readers of each cached page.
#include "scheduler/memory/prefix_cache.h"

#include <fmt/format.h>

#include "base/sha.h"

namespace lorafleet::scheduler {
namespace {

// Each field has a tag and a length, so two different keys never hash the same bytes.
void add_field(Sha& sha, std::string_view tag, std::string_view value) {
  sha.add(fmt::format("{} {}:", tag, value.size())).add(value);
}

void add_stack(Sha& sha, std::string_view tag, std::span<const messages::AdapterChoice> stack) {
  for (const auto& choice : stack) {
    add_field(sha, tag, choice.digest);
    add_field(sha, "strength", fmt::format("{:a}", choice.strength));
  }
}

}  // namespace

PrefixKeys::PrefixKeys(const PrefixScope& scope, int page_tokens) : page_tokens_(page_tokens) {
  Sha sha(Sha::Kind::kSha256);
  if (scope.adapters_from == 0) {
    add_stack(sha, "adapter", scope.adapters);
  } else {
    Sha stack(Sha::Kind::kSha256);
    add_stack(stack, "adapter", scope.adapters);
    marks_.emplace(scope.adapters_from, stack.finish());
  }
  for (const messages::Image& image : scope.images)
    marks_.emplace(image.spans.front().position, image.digest);
  add_stack(sha, "merged", scope.merged);
  add_field(sha, "tenant", scope.tenant);
  add_field(sha, "salt", scope.salt);
  add_field(sha, "rope", scope.long_rope ? "long" : "short");
  chain_.push_back(sha.finish());
}

std::string PrefixKeys::of_page(int index, int cache_group, std::span<const model::Token> tokens) {
  while (std::ssize(chain_) <= index + 1) {
    const int position = static_cast<int>(chain_.size() - 1) * page_tokens_;
    chain_.push_back(key_after(chain_.back(), position, tokens.subspan(position, page_tokens_)));
  }
  return chain_[index + 1] + std::to_string(cache_group);
}

std::string PrefixKeys::of_last_page(int cache_group, std::span<const model::Token> prompt) {
  const int full_pages = static_cast<int>(prompt.size()) / page_tokens_;
  const std::span<const model::Token> rest = prompt.subspan(static_cast<size_t>(full_pages) * page_tokens_);
  const std::string before = of_page(full_pages - 1, cache_group, prompt);
  return rest.empty() ? before : key_after(before, full_pages * page_tokens_, rest);
}

std::string PrefixKeys::key_after(const std::string& before, int position,
                                  std::span<const model::Token> tokens) const {
  Sha sha(Sha::Kind::kSha256);
  sha.add(before).add(std::as_bytes(tokens));
  for (auto mark = marks_.lower_bound(position);
       mark != marks_.end() && mark->first < position + page_tokens_; ++mark)
    add_field(sha, std::to_string(mark->first), mark->second);
  return sha.finish();
}

std::optional<int> PrefixCache::find(const std::string& key) const {
  const auto found = pages_.find(key);
  return found == pages_.end() ? std::nullopt : std::optional(found->second);
}

void PrefixCache::publish(const std::string& key, int page) {
  if (pages_.contains(key)) return;
  pages_.emplace(entries_.emplace(page, Entry{.key = key}).first->second.key, page);
}

void PrefixCache::acquire(int page) {
  Entry& entry = entries_.at(page);
  if (entry.readers++ == 0) idle_.erase(entry.idle_place);
}

bool PrefixCache::release(int page, uint64_t time) {
  const auto found = entries_.find(page);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  if (--entry.readers == 0) {
    entry.released = time;
    entry.idle_place = idle_.insert(idle_.end(), page);
  }
  return true;
}

std::optional<uint64_t> PrefixCache::oldest_time() const {
  return idle_.empty() ? std::nullopt : std::optional(entries_.at(idle_.front()).released);
}

int PrefixCache::evict_oldest() {
  const int page = idle_.front();
  evict(page);
  return page;
}

void PrefixCache::evict(int page) {
  idle_.erase(entries_.at(page).idle_place);
  pages_.erase(entries_.at(page).key);
  entries_.erase(page);
}

}  // namespace lorafleet::scheduler
