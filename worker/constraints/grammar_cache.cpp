// Each tenant has its own grammars, so that none can time whether another has sent a schema.
#include "worker/constraints/grammar_cache.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings/utf8.h"

namespace lorafleet::worker {
namespace {

constexpr FairQueue::Setup kCompilers = {.threads = 5, .threads_per_owner = 4};
constexpr size_t kMaxCachedBytes = size_t{256} << 20;
constexpr size_t kMinEntryBytes = 4096;
constexpr size_t kTableBytesPerToken = 100;
constexpr size_t kMaxErrorBytes = 400;  // xgrammar may quote the whole text.

text::GrammarKind kind_of(messages::Constraint::Kind kind) {
  using enum messages::Constraint::Kind;
  if (kind == kJsonSchema) return text::GrammarKind::kJsonSchema;
  if (kind == kRegex) return text::GrammarKind::kRegex;
  return kind == kGrammar ? text::GrammarKind::kGrammar : text::GrammarKind::kStructuralTag;
}

Compiled refusal(std::string_view why) { return {.error = repair_utf8(why.substr(0, kMaxErrorBytes))}; }

}  // namespace

GrammarCache::GrammarCache(std::function<std::filesystem::path()> base_folder, Supplier& supplier)
    : tables_(std::move(base_folder), supplier), compilers_(kCompilers) {}

GrammarCache::~GrammarCache() { stopping_.request_stop(); }

void GrammarCache::get(const std::string& tenant, const messages::Constraint& constraint,
                       std::stop_token unwanted, Done done) {
  const text::GrammarKind kind = kind_of(constraint.kind);
  const TokenTables::Table table = tables_.find(constraint.tokenizer_digest);
  std::unique_lock lock(mutex_);
  if (const std::optional<Compiled> known =
          table ? find({tenant, table->key, kind, constraint.text}) : std::nullopt) {
    lock.unlock();
    return done(*known);
  }
  const auto [job, is_new] =
      waiters_.try_emplace({tenant, constraint.tokenizer_digest, kind, constraint.text});
  job->second.push_back({std::move(unwanted), std::move(done)});
  if (is_new) compilers_.post(tenant, [this, key = job->first] { work_on(key); });
}

void GrammarCache::work_on(const Key& job) {
  std::unique_lock lock(mutex_);
  if (stopping_.stop_requested() ||
      std::ranges::all_of(waiters_.at(job), &std::stop_token::stop_requested, &Waiter::unwanted)) {
    waiters_.erase(job);
    return;
  }
  lock.unlock();
  const Compiled compiled = compile(job, stopping_.get_token());
  lock.lock();
  const auto answered = waiters_.extract(job);
  lock.unlock();
  for (const Waiter& waiter : answered.mapped()) waiter.done(compiled);
}

Compiled GrammarCache::compile(const Key& job, const std::stop_token& stop) {
  const auto& [tenant, digest, kind, text] = job;
  try {
    Entry entry{.table = tables_.load(digest, stop)};
    size_t bytes = kMinEntryBytes + text.size();
    const Key key{tenant, entry.table->key, kind, text};
    if (const std::scoped_lock lock(mutex_); const std::optional<Compiled> known = find(key)) return *known;

    const CompileOutcome outcome = run_compiler(*entry.table, job, stop);
    if (outcome.error.empty()) {
      entry.compiled.grammar = std::make_shared<const text::Grammar>(outcome.compiled, entry.table->table);
      bytes += entry.compiled.grammar->bytes();
    } else {
      entry.compiled = refusal(outcome.error);
    }
    if (!digest.empty()) bytes += kTableBytesPerToken * entry.table->table.tokens().size();
    const std::scoped_lock lock(mutex_);
    if (outcome.repeatable) {
      entries_.make_room(bytes, kMaxCachedBytes);
      entries_.put(key, entry, bytes);
    }
    return entry.compiled;
  } catch (const std::exception& error) {
    return refusal(error.what());
  }
}

CompileOutcome GrammarCache::run_compiler(const KeyedTable& table, const Key& job,
                                          const std::stop_token& stop) {
  Process process;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(idle_, [](const Process& idle) { return !idle->alive(); });
    if (!idle_.empty()) {
      process = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!process) process = std::make_shared<CompilerProcess>();
  const std::stop_callback on_stop(stop, [process] { process->interrupt(); });
  CompileOutcome outcome = process->compile(table.key, table.table, job.tenant, job.kind, job.text);
  const std::scoped_lock lock(mutex_);
  if (process->alive()) idle_.push_back(process);
  return outcome;
}

std::optional<Compiled> GrammarCache::find(const Key& key) {
  const Entry* entry = entries_.use(key);
  return entry != nullptr ? std::optional(entry->compiled) : std::nullopt;
}

}  // namespace lorafleet::worker
