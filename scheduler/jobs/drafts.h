// Admits new jobs. One is a draft while its gateway fixes the adapter versions of its lines, a page at a
// time.
#pragma once

#include "scheduler/jobs/book.h"

namespace lorafleet::scheduler {

class JobDrafts {
 public:
  using Answer = messages::jobs::Answer;

  JobDrafts(JobDatabase& database, JobFiles& files, JobBook& book)
      : database_(database), files_(files), book_(book) {}

  Answer begin(messages::Epoch gateway, const std::string& tenant, const messages::jobs::Terms& terms,
               int64_t now_s);
  Answer pin(messages::Epoch gateway, const std::string& tenant, const messages::jobs::PinChoices& call);
  void abandon(messages::Epoch gateway, const std::optional<std::string>& id);  // One draft, or all.
  // Deletes one draft that no gateway works on. Returns whether there was one.
  bool tidy(int64_t now_s);

 private:
  Answer go_on(const std::string& tenant, const std::string& id);
  bool refuse_faulty(int64_t number, int64_t file);

  JobDatabase& database_;
  JobFiles& files_;
  JobBook& book_;
  std::map<std::string, messages::Epoch> gateways_;  // By the draft's id.
};

}  // namespace lorafleet::scheduler
