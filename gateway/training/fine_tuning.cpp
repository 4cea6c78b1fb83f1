// Writes the job object and its events. Each step of the optimizer is one event.
#include "gateway/training/fine_tuning.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gateway/api/query.h"
#include "gateway/jobs/client.h"

namespace lorafleet::gateway {
namespace {

using Object = nlohmann::ordered_json;
using RunVerb = messages::RunCommand::Verb;

constexpr int kUsualPage = 20;
constexpr int kMostJobsListed = 100;
constexpr int kMostEventsListed = 10000;

Object unless_empty(const std::string& text) { return text.empty() ? Object() : Object(text); }

const char* status_of(const messages::RunRecord& run) {
  if (run.status == messages::RunStatus::kSucceeded) return "succeeded";
  if (run.status == messages::RunStatus::kFailed) return "failed";
  if (run.status == messages::RunStatus::kCancelled) return "cancelled";
  return run.done == 0 ? "queued" : "running";
}

Object metrics_of(const messages::RunPoint& point, const messages::SupervisedJob& job) {
  Object metrics = {{"step", point.step},
                    {"total_steps", job.epochs * steps_per_epoch(job)},
                    {"train_loss", point.loss},
                    {"learning_rate", point.rate},
                    {"gradient_norm", point.gradient_norm}};
  if (point.is_validated) metrics["full_valid_loss"] = point.validation_loss;
  return metrics;
}

Object job_object(const messages::RunRecord& run) {
  if (!run.job) throw ApiError(404, "that run is not a fine-tuning job");
  const messages::SupervisedJob& job = *run.job;
  const Object settings = {{"n_epochs", job.epochs},         {"batch_size", job.batch_size},
                           {"learning_rate", job.rate},      {"lora_rank", run.start.shape.rank},
                           {"alpha", run.start.shape.alpha}, {"targets", run.start.shape.targets}};
  const Object error = {{"code", "training_failed"}, {"message", run.error}, {"param", nullptr}};
  return {{"id", run.id},
          {"object", "fine_tuning.job"},
          {"model", job.model},
          {"status", status_of(run)},
          {"created_at", run.created_s},
          {"finished_at", run.status == messages::RunStatus::kRunning ? Object() : Object(run.used_s)},
          {"fine_tuned_model", unless_empty(run.version)},
          {"error", run.error.empty() ? Object() : error},
          {"training_file", job.training_file},
          {"validation_file", unless_empty(job.validation_file)},
          {"result_files", Object::array()},
          {"organization_id", run.tenant},
          {"hyperparameters", settings},
          {"method", {{"type", "supervised"}, {"supervised", {{"hyperparameters", settings}}}}},
          {"seed", run.start.seed},
          {"trained_tokens", run.trained_tokens},
          {"metadata", run.metadata.empty() ? Object() : Object::parse(run.metadata)},
          {"suffix", job.name},
          {"step", steps_among(job, run.done)},
          {"total_steps", job.epochs * steps_per_epoch(job)},
          {"tenant", unless_empty(run.tenant)}};
}

Object event_object(const messages::RunPoint& point, const messages::SupervisedJob& job) {
  std::string message = fmt::format("Step {}/{}: training loss={:.3f}", point.step,
                                    job.epochs * steps_per_epoch(job), point.loss);
  if (point.is_validated) message += fmt::format(", validation loss={:.3f}", point.validation_loss);
  return {{"id", std::to_string(point.step)},
          {"object", "fine_tuning.job.event"},
          {"created_at", point.created_s},
          {"level", "info"},
          {"type", "metrics"},
          {"message", message},
          {"data", metrics_of(point, job)}};
}

http::Response object_response(const Object& object) {
  return json_response(object.dump(-1, ' ', false, Object::error_handler_t::replace));
}

http::Response page_response(const Object& items, bool more) {
  return object_response({{"object", "list"}, {"data", items}, {"has_more", more}});
}

// A job lists at most one checkpoint: the catalog version that it made. Clients cannot use the others.
http::Response checkpoints_response(const messages::RunAnswer& answer) {
  if (answer.runs.empty() || !answer.runs.front().job) throw ApiError(404, "the job does not exist");
  const messages::RunRecord& run = answer.runs.front();
  Object items = Object::array();
  if (run.version.empty()) return page_response(items, false);
  const bool is_final = run.status == messages::RunStatus::kSucceeded && !answer.points.empty();
  items.push_back({{"id", run.version},
                   {"object", "fine_tuning.job.checkpoint"},
                   {"created_at", run.used_s},
                   {"fine_tuning_job_id", run.id},
                   {"fine_tuned_model_checkpoint", run.version},
                   {"step_number", is_final ? answer.points.front().step : run.checkpoint_updates},
                   {"metrics", is_final ? metrics_of(answer.points.front(), *run.job) : Object::object()}});
  return page_response(items, false);
}

void answer_command(const Services& services, const Call& call, RunVerb verb, const std::string& id,
                    http::Response (*response_of)(const messages::RunAnswer&) = fine_tuning_response) {
  ask_training(services, keep_call(call), messages::RunCommand{verb, id},
               [response_of, exchange = call.exchange](const messages::RunAnswer& answer) {
                 exchange->reply(response_of(answer));
               });
}

}  // namespace

http::Response fine_tuning_response(const messages::RunAnswer& answer) {
  if (answer.runs.empty()) throw ApiError(404, "the job does not exist");
  Object job = job_object(answer.runs.front());
  if (!answer.points.empty()) job["metrics"] = metrics_of(answer.points.front(), *answer.runs.front().job);
  return object_response(job);
}

void list_fine_tunings(const Services& services, const Call& call) {
  const messages::jobs::Page page = page_of(call, kUsualPage, kMostJobsListed);
  ask_training(services, keep_call(call), messages::ListRuns{page.after, page.limit, page.all_tenants},
               [exchange = call.exchange](const messages::RunAnswer& answer) {
                 Object items = Object::array();
                 for (const messages::RunRecord& run : answer.runs) items.push_back(job_object(run));
                 exchange->reply(page_response(items, answer.more));
               });
}

void show_fine_tuning(const Services& services, const Call& call) {
  const auto [id, rest] = split_path(call, kFineTuningPrefix);
  if (rest.empty()) return answer_command(services, call, RunVerb::kShow, id);
  if (rest == "/checkpoints") return answer_command(services, call, RunVerb::kShow, id, checkpoints_response);
  if (rest != "/events") throw_no_route(call);
  const Query query(call.request);
  const messages::ListPoints list = {
      id, query.integer("after", 1, INT64_MAX).value_or(INT64_MAX),
      static_cast<int>(query.integer("limit", 1, kMostEventsListed).value_or(kUsualPage))};
  ask_training(
      services, keep_call(call), list,
      [&services, tenant = call.caller.tenant, exchange = call.exchange](const messages::RunAnswer& answer) {
        Object items = Object::array();
        for (const messages::RunPoint& point : answer.points)
          items.push_back(event_object(point, *answer.runs.front().job));
        reply_within_budget(services, tenant, *exchange, page_response(items, answer.more));
      });
}

void cancel_fine_tuning(const Services& services, const Call& call) {
  const auto [id, rest] = split_path(call, kFineTuningPrefix);
  if (rest != "/cancel") throw_no_route(call);
  answer_command(services, call, RunVerb::kCancel, id);
}

}  // namespace lorafleet::gateway
