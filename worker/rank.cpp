// The next step is queued on the device while the last one runs.
#include "worker/rank.h"

#include "worker/step.h"

namespace lorafleet::worker {

void Rank::run(messages::Step step, kernels::Batch batch, OnResult on_result) {
  launcher_.post(
      [this, step = std::move(step), batch = std::move(batch), on_result = std::move(on_result)]() mutable {
        const std::shared_ptr<kernels::PendingStep> pending = decoder_.run(batch);
        waiter_.post([pending, step = std::move(step), on_result = std::move(on_result)] {
          on_result(result_of(step, pending->wait()));
        });
      });
}

void Rank::after_steps(std::function<void(Decoder&)> then) {
  launcher_.post([this, then = std::move(then)] {
    waiter_.post([this, then] { launcher_.post([this, then] { then(decoder_); }); });
  });
}

void Rank::stop() {
  launcher_.stop();
  waiter_.stop();
}

}  // namespace lorafleet::worker
