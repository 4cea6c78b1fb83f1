// Gives JobService its events and the time, and sends what it returns.
#include "scheduler/actors/jobs_actor.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <ctime>

#include "scheduler/jobs/service.h"

namespace lorafleet::scheduler {

JobsActor spawn_jobs(caf::actor_system& system, JobService& service, messages::Listener& listener) {
  const auto reply = [&service, &listener] {
    for (auto& [gateway, message] : service.take_replies()) listener.send(gateway, std::move(message));
  };
  return system.spawn<caf::detached>([&service, reply](JobsActor::pointer self) -> JobsActor::behavior_type {
    self->send(self, TidyAtom::value);
    return {
        [&service, reply](messages::Epoch gateway, const messages::Message& call) {
          service.on_call(gateway, std::get<messages::ServiceCall>(call), std::time(nullptr));
          reply();
        },
        [&service, reply](caf::delete_atom, messages::Epoch gateway) {
          service.on_gateway_down(gateway);
          reply();
        },
        [&service, reply, self](TidyAtom) {
          const bool more = service.tidy(std::time(nullptr));
          reply();
          self->delayed_send(self, std::chrono::seconds(more ? 0 : 1), TidyAtom::value);
        },
    };
  });
}

}  // namespace lorafleet::scheduler
