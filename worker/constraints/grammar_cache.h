// Compiles constraints on threads of its own, and keeps the grammars and refusals that were used last.
#pragma once

#include "base/lru.h"
#include "base/threads/fair_queue.h"
#include "messages/requests.gen.h"
#include "worker/constraints/compiler_process.h"
#include "worker/constraints/token_tables.h"

namespace lorafleet::worker {

struct Compiled {
  std::shared_ptr<const text::Grammar> grammar;  // Null with an error.
  std::string error;
};

// For any thread. A grammar that is cached never waits for one that is being compiled.
class GrammarCache {
 public:
  using Done = std::function<void(const Compiled&)>;

  GrammarCache(std::function<std::filesystem::path()> base_folder, Supplier& supplier);
  ~GrammarCache();

  // Never blocks. Calls `done` at once or on another thread, or maybe never if `unwanted` is requested first.
  void get(const std::string& tenant, const messages::Constraint& constraint, std::stop_token unwanted,
           Done done);

 private:
  struct Key {
    std::string tenant;
    std::string tokenizer;  // Its adapter's cache key in a job, and its table's key in the cache.
    text::GrammarKind kind = {};
    std::string text;

    auto operator<=>(const Key&) const = default;
  };
  struct Waiter {
    std::stop_token unwanted;
    Done done;
  };
  struct Entry {
    Compiled compiled;
    TokenTables::Table table;
  };
  using Process = std::shared_ptr<CompilerProcess>;

  void work_on(const Key& job);
  Compiled compile(const Key& job, const std::stop_token& stop);
  CompileOutcome run_compiler(const KeyedTable& table, const Key& job, const std::stop_token& stop);
  std::optional<Compiled> find(const Key& key);  // It needs the lock.

  TokenTables tables_;
  std::mutex mutex_;
  std::map<Key, std::vector<Waiter>> waiters_;  // Of what is queued or being compiled.
  Lru<Key, Entry> entries_;
  std::vector<Process> idle_;  // The last is used first, so that a quiet worker starts only one.
  std::stop_source stopping_;
  FairQueue compilers_;
};

}  // namespace lorafleet::worker
