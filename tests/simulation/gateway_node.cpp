// Turns a fake request into the gateway's own kind, and its reply back into tokens.
#include "tests/simulation/gateway_node.h"

#include <charconv>
#include <set>
#include <stdexcept>

#include "gateway/link/relay.h"
#include "http/outbox.h"
#include "tests/scheduler/fake_worker.h"

namespace lorafleet::simulation {
namespace {

using namespace messages;

// Nothing if the text does not hold `before`, or no number follows it.
std::vector<int> numbers_after(std::string_view text, std::string_view before) {
  std::vector<int> numbers;
  const size_t found = text.find(before);
  if (found == std::string_view::npos) return numbers;
  for (const char* at = text.data() + found + before.size();;) {
    int number = 0;
    const auto [after, error] = std::from_chars(at, text.data() + text.size(), number);
    if (error != std::errc()) return numbers;
    numbers.push_back(number);
    if (*after != ',') return numbers;
    at = after + 1;
  }
}

void read_events(std::string_view bytes, Stream& stream, Time now) {
  if (const auto status = numbers_after(bytes, "HTTP/1.1 "); !status.empty() && status.front() != 200) {
    stream.failure = status.front();
    ++stream.ends;
    return;
  }
  for (size_t at = bytes.find("data: "); at != std::string_view::npos; at = bytes.find("data: ", at + 1)) {
    const std::string_view event = bytes.substr(at, bytes.find('\n', at) - at);
    if (event == "data: [DONE]") ++stream.ends;
    if (event.starts_with(R"(data: {"error")")) stream.failure = numbers_after(event, R"("code":)").at(0);
    for (const int token : numbers_after(event, R"("token_ids":[)")) {
      stream.choices.at(numbers_after(event, R"("index":)").at(0)).push_back(token);
      if (stream.first_token) stream.longest_pause = std::max(stream.longest_pause, now - stream.last_token);
      stream.first_token = stream.first_token.value_or(now);
      stream.last_token = now;
    }
  }
}

}  // namespace

scheduler::Request Stream::request_of(int choice) const {
  scheduler::Request own = request;
  own.submit.tokens.back() = (own.submit.tokens.back() + choice / width.n) % scheduler::kFakeVocab;
  own.submit.sampling.choice = choice % width.n;
  return own;
}

class GatewayNode::Clients {
 public:
  explicit Clients(GatewayNode& node) : node_(node) {}

  void submit(Stream& stream) {
    const Submit& asked = stream.request.submit;
    gateway::GenerationRequest request{.id = asked.trace, .model = "base"};
    request.n = stream.width.n;
    for (int first = 0; first < stream.width.choices(); first += request.n)
      request.prompts.push_back(
          {.tokens = stream.request_of(first).submit.tokens, .max_tokens = asked.max_tokens});
    request.priority = asked.priority;
    request.seed = asked.sampling.seed;
    request.sampling = asked.sampling;
    request.reply.stream = request.reply.token_ids = true;

    Client& client = clients_[&stream];
    client.outbox = std::make_shared<http::Outbox>(
        1 << 20, [this, &stream](http::Outbox::State) { unread_.push_back(&stream); });
    client.generation = std::make_shared<gateway::Generation>(
        std::move(request), model_, gateway::ResolvedAdapters{.adapters = asked.adapters},
        std::make_shared<http::Exchange>(client.outbox, http::Framing{}), metrics_, now(),
        gateway::Origin{.caller = {.tenant = asked.tenant}, .background = asked.background});
    for (int choice = 0; choice < stream.width.choices(); ++choice)
      streams_.emplace(client.generation->id_of(choice), &stream);
    relay.start(client.generation, now());
    read();
  }

  void cancel(Stream& stream) {
    stream.cancelled = true;
    relay.abandon(*clients_.at(&stream).generation);
  }

  void receive(const Message& message) {
    if (const auto* batch = std::get_if<Tokens>(&message)) {
      for (const Progress& progress : batch->requests) {
        if (progress.finish != Finish::kNone) window_of(progress.id).erase(progress.id);
      }
    }
    if (const auto* failure = std::get_if<Failure>(&message)) window_of(failure->id).erase(failure->id);
    if (const auto* status = std::get_if<ClusterStatus>(&message)) {
      int slots = 0;
      for (const ReplicaStatus& replica : status->replicas) slots += replica.max_running;
      window_size_ = std::max(kWindowChoices, 2 * slots);
    }
    relay.receive(message, now());
    while (relay.has_backlog()) relay.work_off_backlog(now());
    read();
  }

  void on_link_down() {
    relay.link_down(now());
    windows_.clear();
  }

  void read() {
    for (Stream* stream : std::exchange(unread_, {}))
      read_events(clients_.at(stream).outbox->take().bytes, *stream, now());
  }

 private:
  struct Client {
    std::shared_ptr<http::Outbox> outbox;
    std::shared_ptr<gateway::Generation> generation;
  };

  Time now() const { return node_.process.world().now(); }

  std::set<RequestId>& window_of(RequestId id) {
    const Submit& asked = streams_.at(id)->request.submit;
    return windows_[{asked.tenant, asked.background}];
  }

  void check_window(const Submit& submit) {
    if (submit.first_of_request == RequestId{} || submit.first_of_request == submit.id) return;
    std::set<RequestId>& window = window_of(submit.id);
    window.insert(submit.id);
    if (!submit.resumed && std::ssize(window) > window_size_)
      throw std::logic_error("a tenant has more choices out than its window holds");
    if (std::ssize(window) == window_size_) ++node_.full_windows;
  }

  // Adds what a gateway takes from keys, headers and schemas. Only the scheduler knows of the deadline.
  void send(Message message) {
    if (auto* submit = std::get_if<Submit>(&message)) {
      const Submit& asked = streams_.at(submit->id)->request.submit;
      check_window(*submit);
      submit->share = asked.share;
      submit->deadline_ms = asked.deadline_ms;
      submit->trace = asked.trace;
      submit->constraint = asked.constraint;
    }
    if (const auto* cancel = std::get_if<Cancel>(&message)) window_of(cancel->id).erase(cancel->id);
    node_.dialer.send(std::move(message));
  }

  GatewayNode& node_;
  std::shared_ptr<const gateway::ServedModel> model_ = std::make_shared<gateway::ServedModel>(
      gateway::ServedModel{.name = "base", .vocab = scheduler::kFakeVocab, .context_length = 1024});
  gateway::Metrics metrics_;
  std::vector<Stream*> unread_;
  std::unordered_map<const Stream*, Client> clients_;
  std::unordered_map<RequestId, Stream*> streams_;
  std::map<std::pair<std::string, bool>, std::set<RequestId>> windows_;
  int window_size_ = kWindowChoices;

 public:
  gateway::Relay relay{{.base_name = "base",
                        .patience = std::chrono::hours(1),
                        .send = [this](Epoch, Message message) { send(std::move(message)); },
                        .least_window = {kWindowChoices, 1 << 20}},
                       metrics_};
};

GatewayNode::GatewayNode(World& world, Hub& hub)
    : process(world),
      dialer(process, hub, {.kind = PeerKind::kGateway},
             {.on_up = [this](Epoch epoch) { clients_->relay.link_up(epoch); },
              .on_message = [this](const Message& message) { clients_->receive(message); },
              .on_down = [this] { clients_->on_link_down(); }}),
      clients_(std::make_unique<Clients>(*this)) {
  dialer.start();
}

GatewayNode::~GatewayNode() = default;

void GatewayNode::submit(Stream& stream) {
  process.after({}, [this, &stream] { clients_->submit(stream); });
}

void GatewayNode::cancel(Stream& stream) {
  process.after({}, [this, &stream] { clients_->cancel(stream); });
}

}  // namespace lorafleet::simulation
