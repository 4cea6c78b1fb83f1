// A step is taken to cost 1 + rows / cheap_rows. A draft's row is added only if it is likely to raise the
// tokens that the step yields for its cost.
#include "scheduler/batcher/speculation.h"

#include <algorithm>

namespace lorafleet::scheduler {
namespace {

constexpr int kLongestDraft = 15;
// No step can be sent behind one that has a draft, so the device waits briefly. A less likely token does not
// make up for that.
constexpr double kLeastChance = 0.3;
// With more than so many times cheap_rows, a step is bound by arithmetic and drafts gain nothing.
constexpr int kFullBatch = 4;
// The text is certain, but the model may spell it with other tokens.
constexpr double kChanceOfForced = 0.9;

bool has_rows_to_spare(const StepBuilder& builder, Admitter& admitter) {
  const auto wants_more = [](const Lane* lane) { return !lane->waiting.empty() || lane->throttled; };
  return builder.only_decodes() && builder.rows() <= kFullBatch * admitter.capacity().replica.cheap_rows &&
         std::ranges::none_of(admitter.lanes().in_order(), wants_more);
}

// For the tokens after the confirmed ones. Forced tokens replace the guesses that disagree with them.
std::vector<Guess> guesses_for(Admission& admission, int count) {
  const messages::Submit& submit = admission.request.submit;
  std::vector<Guess> guesses = admission.guesser.guess(submit.tokens, submit.prompt_length, count);
  for (size_t i = 0; i < std::min<size_t>(admission.forced.size(), count); ++i) {
    if (i == guesses.size() || guesses[i].token != admission.forced[i]) {
      guesses.resize(i);
      guesses.push_back({admission.forced[i]});
    }
    guesses[i].chance = std::max(guesses[i].chance, kChanceOfForced);
  }
  return guesses;
}

}  // namespace

void add_drafts(StepBuilder& builder, Admitter& admitter) {
  if (!has_rows_to_spare(builder, admitter)) return;
  builder.ask_for_forced();
  const int cheap_rows = admitter.capacity().replica.cheap_rows;
  double expected_tokens = builder.rows();
  for (Lane* lane : admitter.lanes().in_order()) {
    for (auto& [place, admission] : lane->running) {
      if (admission.reservation.last_step != builder.number()) continue;
      // The first guesses are for tokens that the step before this one draws.
      const int skipped = admission.unconfirmed - 1;
      const int most = std::min(kLongestDraft, builder.room_for_draft(admission));
      const std::vector<Guess> guesses = guesses_for(admission, skipped + most);
      std::vector<model::Token> draft;
      double chance = 1;
      for (int i = 0; i < std::ssize(guesses); ++i) {
        chance *= guesses[i].chance;
        const double break_even = expected_tokens / (cheap_rows + builder.rows() + std::ssize(draft));
        if (chance < std::max(kLeastChance, break_even)) break;
        if (i < skipped) continue;
        draft.push_back(guesses[i].token);
        expected_tokens += chance;
      }
      if (!draft.empty()) draft.resize(admitter.reserve_draft(*lane, admission, std::ssize(draft)));
      if (!draft.empty()) builder.add_draft(admission, std::move(draft));
    }
  }
}

// Keys and values behind a wrong guess are overwritten later. A state has taken in the wrong tokens, so it is
// restored, and the next step computes the right ones again.
void on_verified(Admission& admission, const StepBuilder::Scheduled& run, int drawn) {
  admission.unconfirmed = 0;
  admission.last_token_unsent = true;
  admission.must_restore = !admission.reservation.state.empty() && drawn <= run.draft_tokens;
  admission.scheduled = run.end - 1 + (admission.must_restore ? 0 : drawn);
}

}  // namespace lorafleet::scheduler
