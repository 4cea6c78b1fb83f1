// Uploads an adapter, streams its answer at two strengths, and runs a job if it is given a file of lines.
#include <lorafleet/client.h>

#include <iostream>

namespace sdk = lorafleet::sdk;

namespace {

void ask(sdk::Client& client, const std::string& adapter, double strength) {
  std::cout << adapter << " at strength " << strength << ": ";
  const sdk::Request request{.adapters = {{adapter, strength}}, .max_tokens = 40, .temperature = 0};
  const sdk::Reply reply = client.chat({{"user", "What is the capital of France?"}}, request,
                                       [](std::string_view text) { std::cout << text << std::flush; });
  std::cout << " (" << reply.completion_tokens << " tokens)\n";
}

void run_job(sdk::Client& client, const std::filesystem::path& lines) {
  const sdk::Job job = client.wait_for_job(client.submit_job(lines));
  std::cout << "The job is " << job.status << ", with " << job.completed << " of " << job.total << " lines\n";
  if (!job.output_file_id.empty())
    client.read_file(job.output_file_id, [](std::string_view bytes) { std::cout << bytes; });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "Usage: tour ADAPTER_FOLDER [LINES.jsonl]\n";
    return 2;
  }
  try {
    sdk::Client client(sdk::Server::from_environment());
    const sdk::Adapter adapter = client.upload_folder("tour", argv[1]);
    std::cout << "Uploaded " << adapter.added.at(0) << "\n";
    ask(client, adapter.name, 1);
    ask(client, adapter.name, 0.5);
    if (argc == 3) run_job(client, argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
