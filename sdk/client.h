// The client of a lorafleet cluster.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

// These lie beside this file in the source tree and once installed, under another folder's name.
#include "adapter.h"
#include "cluster.h"
#include "error.h"
#include "generation.h"
#include "job.h"
#include "scores.h"
#include "training.h"

namespace lorafleet::sdk {

struct Server {
  std::string url = "http://127.0.0.1:8000";  // Of any gateway, with or without /v1.
  std::string api_key;
  int timeout_s = 600;  // A call fails after this much silence.
  std::string tenant;   // The one that an operator's key acts for; empty for the key's own.

  // From LORAFLEET_URL, LORAFLEET_API_KEY and LORAFLEET_TENANT, where they are set.
  static Server from_environment();
};

// Bytes moved so far, about once a second at least. A total of 0 is unknown. Throwing cancels the call.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

// Takes a reply or a file piece by piece. Throwing cancels the call.
using Sink = std::function<void(std::string_view piece)>;

// Calls block and throw Error. Files of any size pass through bounded memory. Use one client a thread: it
// keeps its connection open.
class Client {
 public:
  explicit Client(Server server);
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;
  ~Client();

  // With `on_text` the reply is streamed, and no piece splits a character. It is returned whole either way.
  Reply chat(const std::vector<Message>& messages, const Request& request = {}, const Sink& on_text = {},
             const Progress& progress = {});
  Reply complete(const std::string& prompt, const Request& request = {}, const Sink& on_text = {},
                 const Progress& progress = {});
  // An empty `model` is the base.
  std::vector<std::vector<float>> embed(const std::string& model, const std::vector<std::string>& texts);
  std::vector<Classification> classify(const std::string& model, const std::vector<std::string>& texts);
  // The best first.
  std::vector<RankedDocument> rerank(const std::string& model, const std::string& query,
                                     const std::vector<std::string>& documents);
  // What a request may name. The base is first.
  std::vector<std::string> models();

  std::vector<Adapter> adapters();
  std::vector<Adapter> adapters_of_all_tenants();  // For an operator.
  // `id` is NAME or NAME@VERSION.
  Adapter adapter(const std::string& id);
  Adapter change_adapter(const std::string& name, const AdapterChange& change);
  void remove_adapter(const std::string& id);
  std::vector<LoggedChange> changes(const ChangeQuery& query = {});  // Newest first.

  // Each makes the next version of `name`: from the adapter in a folder, from a tar, zip or .nemo file, or
  // from the files that are named.
  Adapter upload_folder(const std::string& name, const std::filesystem::path& folder,
                        const UploadOptions& options = {}, const Progress& progress = {});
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

  // A job's input: JSON lines of {"custom_id", "method", "url", "body"}.
  File upload_file(const std::filesystem::path& lines, const Progress& progress = {});
  std::vector<File> files();
  void read_file(const std::string& id, const Sink& sink, const Progress& progress = {});
  // `file` appears, or is replaced, only once it is whole. An empty `id`, as a job has for a file that it did
  // not need, gives an empty file. Returns its size.
  uint64_t download_file(const std::string& id, const std::filesystem::path& file,
                         const Progress& progress = {});
  void remove_file(const std::string& id);

  Job create_job(const std::string& file_id, const JobOptions& options = {});
  // Uploads the file, and creates its job.
  Job submit_job(const std::filesystem::path& lines, const JobOptions& options = {},
                 const Progress& progress = {});
  Job job(const std::string& id);
  std::vector<Job> jobs(size_t limit = SIZE_MAX);  // Newest first.
  Job cancel_job(const std::string& id);
  // Returns it once it has ended, however it did. It waits for a server that is away for up to timeout_s.
  // `on_poll` sees each state; throwing ends the wait, and leaves the job running.
  Job wait_for_job(Job job, const std::function<void(const Job&)>& on_poll = {});

  // Uploads JSON lines of examples, and starts a job that makes the next version of `name`. The server keeps
  // no file.
  Training train(const std::string& name, const std::filesystem::path& examples,
                 const TrainingOptions& options = {}, const Progress& progress = {});
  Training training(const std::string& id);
  std::vector<Training> trainings(size_t limit = SIZE_MAX);                                 // Newest first.
  std::vector<TrainingStep> training_steps(const std::string& id, int64_t after_step = 0);  // Oldest first.
  Training cancel_training(const std::string& id);
  // As wait_for_job.
  Training wait_for_training(Training job, const std::function<void(const Training&)>& on_poll = {});
  // Writes the files of NAME or NAME@VERSION into `folder`, which is made if need be. Returns their size.
  uint64_t download_adapter(const std::string& id, const std::filesystem::path& folder,
                            const Progress& progress = {});

  Usage usage(const UsageQuery& query = {});
  Cluster cluster();
  // Returns once the replica's requests have moved to others. It takes no more until undrain().
  Drain drain(const std::string& replica);
  Drain undrain(const std::string& replica);
  // Ends the quarantines of one adapter, or all if it is empty. Returns the server's line of text.
  std::string lift_quarantine(const std::string& adapter = {});

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace lorafleet::sdk
