// The keys that a gateway takes: --api-key, and those of --api-keys as that file changes.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/threads/task_queue.h"
#include "config/settings.h"
#include "gateway/tenants/caller.h"
#include "messages/requests.gen.h"

namespace lorafleet::gateway {

// Any thread may call any method.
class Keyring {
 public:
  // Throws InputError for an unusable file. One that becomes so later leaves the keys as they were.
  explicit Keyring(const config::GatewaySettings& settings);
  ~Keyring();

  bool has_keys() const { return operator_key_ || file_; }
  // Throws a 401 unless the value of an Authorization header holds a key, or none is needed.
  Caller identify(std::string_view authorization) const;
  // A user of any tenant on that tenant's present terms, or an operator for the empty one.
  Caller caller_for(const std::string& tenant) const;
  bool has_key_of(const std::string& tenant) const;
  std::shared_ptr<const messages::StorageQuotas> quotas()
      const;  // The same object until the file changes. Null without one.

 private:
  struct Keys;

  void take(const config::ApiKeys& listed);
  void reread();
  std::shared_ptr<const Keys> current() const;

  const std::optional<std::string> operator_key_;
  const std::optional<std::filesystem::path> file_;
  const std::string salt_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Keys> keys_;

  // The watcher's thread owns these.
  std::string taken_text_;
  std::string last_text_;
  std::string complaint_;
  TaskQueue watcher_;
};

}  // namespace lorafleet::gateway
