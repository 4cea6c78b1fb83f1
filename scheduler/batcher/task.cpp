// The rows that each kind of request needs.
#include "scheduler/batcher/task.h"

namespace lorafleet::scheduler {
Task task_of(const Request& request) {
  if (request.pools()) return Task::kPool;
  return request.submit.max_tokens == 0 ? Task::kScore : Task::kGenerate;
}

int positions_wanted(const Request& request, int unconfirmed) {
  if (task_of(request) == Task::kPool) return request.length();
  // The last token is scored by the row before it.
  if (task_of(request) == Task::kScore) return request.length() - 1;
  // Nor does the last token that is drawn need a row.
  const bool draws_more = request.generated() + unconfirmed < request.submit.max_tokens;
  return request.length() + unconfirmed - (draws_more ? 0 : 1);
}

HeadRows head_rows(const Request& request, int unconfirmed) {
  if (task_of(request) == Task::kPool) return {request.length(), request.length()};
  const int last = request.length() + unconfirmed - 1;
  return {.first_scored = request.scoring() ? request.submit.score_from - 1 : last, .first_drawn = last};
}

}  // namespace lorafleet::scheduler
