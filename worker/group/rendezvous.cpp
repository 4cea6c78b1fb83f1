// A member link lasts only until the group is whole, so a scheduler that restarts leaves the group alone.
#include "worker/group/rendezvous.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "messages/frame.h"
#include "model/training.h"
#include "worker/group/addresses.h"

namespace lorafleet::worker {
namespace {

using messages::GroupAnswer;

// A cluster's DNS may learn a name only after the process has started.
constexpr std::chrono::seconds kLookUpAgain{1};

class MemberLink {
 public:
  explicit MemberLink(const messages::ConnectionSetup& scheduler)
      : connection_(scheduler,
                    {.on_up = [this](messages::Epoch epoch) { change([&] { fresh_epoch_ = epoch; }); },
                     .on_message = [this](const messages::Message& message) { on_message(message); },
                     .on_down = [](const std::string&) {},
                     .on_refused =
                         [this](const std::string& reason) {
                           change([&] { answer_ = GroupAnswer{.refusal = reason}; });
                         }}) {}

  // Joins again in each epoch.
  GroupAnswer ask(const messages::GroupJoin& join) {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return fresh_epoch_ || answer_; });
      if (answer_) return *answer_;
      connection_.send(*std::exchange(fresh_epoch_, std::nullopt), wrap(join));
    }
  }

 private:
  void change(const std::function<void()>& apply) {
    const std::scoped_lock lock(mutex_);
    apply();
    changed_.notify_all();
  }

  void on_message(const messages::Message& message) {
    if (const auto* wrapped = std::get_if<messages::GroupMessage>(&message))
      change([&] {
        answer_ = messages::try_decode<GroupAnswer>(wrapped->body)
                      .value_or(GroupAnswer{"cannot read the scheduler's answer"});
      });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<messages::Epoch> fresh_epoch_;
  std::optional<GroupAnswer> answer_;
  messages::Connection connection_;
};

std::string find_address(const config::WorkerSettings& settings) {
  const bool given = !settings.group_host.empty();
  for (bool first = true;; first = false) {
    if (auto address = given ? address_of(settings.group_host) : address_towards(settings.scheduler))
      return *address;
    if (first)
      spdlog::warn("cannot find {} yet; trying again", given ? settings.group_host : settings.scheduler);
    std::this_thread::sleep_for(kLookUpAgain);
  }
}

void check_address(const std::string& address, const config::RoleSettings& role) {
  if (address == "0.0.0.0" || address == "::")
    throw InputError(
        fmt::format("--group-host must be one address that the other nodes can reach, not {}", address));
  if (is_loopback_address(address) || !role.link_keys.empty() || role.insecure) return;
  throw InputError(
      fmt::format("the group would listen on {}, beyond loopback, and anyone could join it: give "
                  "--link-keys, or --insecure",
                  address));
}

std::vector<messages::GroupTerm> terms_of(const config::WorkerSettings& settings,
                                          const kernels::BackendSetup& setup, config::Device device,
                                          const std::string& address) {
  return {{"--tp", std::to_string(settings.tp)},
          {"--fully-sharded", settings.fully_sharded ? "true" : "false"},
          {"--enable-expert-parallel", settings.expert_parallel ? "true" : "false"},
          {"--device", device == config::Device::kCpu ? "cpu" : "cuda"},
          {"--dtype", std::string(name_of(setup.pages.dtype))},
          {"--kv-cache-dtype", setup.pages.kv_type == model::KvType::kFp8 ? "fp8" : "auto"},
          {"--quantize-activations", setup.quantize_activations ? "true" : "false"},
          {"--page-tokens", std::to_string(setup.pages.page_tokens)},
          {"--max-step-rows", std::to_string(setup.limits.max_rows)},
          {"--max-running-requests", std::to_string(setup.limits.max_slots - model::kTrainingSlots)},
          {"--max-model-len", std::to_string(setup.limits.max_model_len)},
          {"--max-extra-vocab", std::to_string(setup.max_extra_vocab)},
          {"--group-host", is_loopback_address(address) ? "a loopback address" : "a network's address"}};
}

}  // namespace

Meeting meet(messages::ConnectionSetup scheduler, const config::RoleSettings& role,
             const config::WorkerSettings& settings, const kernels::BackendSetup& setup,
             config::Device device) {
  if (settings.group.empty())
    throw InputError(
        fmt::format("--nodes {} needs --group NAME, by which the nodes find each other", settings.nodes));
  scheduler.kind = messages::PeerKind::kMember;
  MemberLink link(scheduler);
  Meeting meeting{find_address(settings)};
  check_address(meeting.address, role);
  // Every node opens one, so that an address of another host is refused now.
  meeting.channel = std::make_unique<Channel>(meeting.address, scheduler);
  const bool leads = settings.node_rank == 0;

  spdlog::info("node {} of group '{}' is at {}, and waits for all {} nodes", settings.node_rank,
               settings.group, meeting.address, settings.nodes);
  const GroupAnswer answer = link.ask({.group = settings.group,
                                       .nodes = settings.nodes,
                                       .node_rank = settings.node_rank,
                                       .terms = terms_of(settings, setup, device, meeting.address),
                                       .place = leads ? meeting.channel->place() : messages::MeetingPlace{}});
  if (!answer.refusal.empty()) throw InputError(answer.refusal);
  if (leads) {
    meeting.channel->admit(settings.nodes);
  } else {
    meeting.channel->enter(answer.place, settings.node_rank);
  }
  return meeting;
}

}  // namespace lorafleet::worker
