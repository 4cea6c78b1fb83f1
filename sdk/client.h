// The client of a lorafleet cluster.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "sdk/adapter.h"
#include "sdk/error.h"

namespace lorafleet::sdk {

struct Server {
  std::string url = "http://127.0.0.1:8000";  // Of any gateway, without /v1.
  std::string api_key;
  int timeout_s = 600;  // A call fails after this much silence.
};

// Bytes moved so far, about once a second at least. A total of 0 is unknown. Throwing cancels the call.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

// Calls block and throw Error. Files of any size pass through bounded memory. Use one client a thread: it
// keeps its connection open.
class Client {
 public:
  explicit Client(Server server);
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;
  ~Client();

  std::vector<Adapter> adapters();
  // `id` is NAME or NAME@VERSION.
  Adapter adapter(const std::string& id);
  Adapter change_adapter(const std::string& name, const AdapterChange& change);
  void remove_adapter(const std::string& id);

  // Each makes the next version of `name`: from a tar, zip or .nemo file, or from an adapter's files.
  Adapter upload_archive(const std::string& name, const std::filesystem::path& archive,
                         const UploadOptions& options = {}, const Progress& progress = {});
  Adapter upload_files(const std::string& name, const std::vector<UploadFile>& files,
                       const UploadOptions& options = {}, const Progress& progress = {});

  // `file` appears, or is replaced, only once the whole backup is on the disk. Returns its size.
  uint64_t backup(const std::filesystem::path& file, const Progress& progress = {});
  Restored restore(const std::filesystem::path& file, const RestoreOptions& options = {},
                   const Progress& progress = {});

  // Folds `stack`, which is NAME[:STRENGTH],..., into a replica's weights, or takes it out. Both return the
  // server's line of text.
  std::string merge(const std::string& replica, const std::string& stack);
  std::string unmerge(const std::string& replica);

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace lorafleet::sdk
