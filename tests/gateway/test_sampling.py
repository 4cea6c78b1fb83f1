"""Each sampling field's effect, read off the model's own log-probabilities."""

import math
from collections import Counter

import pytest

from tests.gateway.calls import choice, reply, tokens
from tests.harness.tokenizer import EOS_TOKEN_ID

DRAWS = 128
A, B = 70, 71  # Two tokens that are letters.


def ranked(top):
    """[(token id, log-probability)], best first, from an entry of top_logprobs."""
    return sorted(
        ((int(name.removeprefix("token_id:")), value) for name, value in top.items()),
        key=lambda pair: -pair[1],
    )


def draws(server, **fields):
    """How often each first token is drawn."""
    answer = reply(
        server, **{"prompt": [5, 6], "max_tokens": 1, "n": DRAWS, "seed": 7, "temperature": 1} | fields
    )
    return Counter(item["token_ids"][0] for item in answer["choices"])


@pytest.fixture(scope="module")
def likeliest(server):
    """The twenty likeliest first tokens of `draws`, with their probabilities."""
    scores = choice(server, prompt=[5, 6], max_tokens=1, logprobs=20, return_tokens_as_token_ids=True)[
        "logprobs"
    ]
    return [(token, math.exp(value)) for token, value in ranked(scores["top_logprobs"][0])]


def test_a_seed_repeats_and_no_seed_does_not(server):
    def sample(**fields):
        return tuple(tokens(server, temperature=2, **fields))

    assert sample(seed=5) == sample(seed=5)
    assert len({sample(seed=5), sample(seed=6), sample(seed=-5), sample(seed=2**63), sample(), sample()}) == 6


def test_choices_differ_and_the_first_is_the_lone_one(server):
    several = [item["token_ids"] for item in reply(server, temperature=2, seed=5, n=3)["choices"]]
    assert len(set(map(tuple, several))) == 3
    assert several[0] == tokens(server, temperature=2, seed=5)


def test_temperature_spreads_the_draws(server, likeliest):
    best, probability = likeliest[0]
    assert draws(server, temperature=0) == draws(server, temperature=1e-30) == {best: DRAWS}
    spread = math.sqrt(DRAWS * probability * (1 - probability))
    assert draws(server)[best] == pytest.approx(DRAWS * probability, abs=4 * spread)
    assert len(draws(server, temperature=0.3)) < len(draws(server)) < len(draws(server, temperature=5))


def test_each_cut_off_keeps_just_the_three_likeliest(server, likeliest):
    kept = {token for token, _ in likeliest[:3]}
    first, second, third, fourth = (probability for _, probability in likeliest[:4])
    assert set(draws(server, top_k=-1)) > kept
    assert set(draws(server, top_k=3)) == kept
    assert set(draws(server, top_p=first + second + third / 2)) == kept
    assert set(draws(server, min_p=(third + fourth) / 2 / first)) == kept


def test_logit_bias_steers_tokens_but_not_their_log_probabilities(server, likeliest):
    (best, _), (second, probability) = likeliest[:2]
    steered = choice(server, prompt=[5, 6], max_tokens=1, logprobs=0, logit_bias={best: -100})
    assert steered["token_ids"] == [second]
    assert steered["logprobs"]["token_logprobs"] == pytest.approx([math.log(probability)], abs=1e-3)
    assert tokens(server, logit_bias={A: 100}) == [A] * 12


@pytest.mark.parametrize(
    ("field", "weight"),
    [("presence_penalty", lambda count: min(count, 1)), ("frequency_penalty", lambda count: count)],
)
def test_additive_penalties_follow_their_formula(server, field, weight):
    result = choice(server, max_tokens=60, logprobs=20, return_tokens_as_token_ids=True, **{field: 0.8})
    seen, moved = Counter(), 0
    for token, top in zip(result["token_ids"], result["logprobs"]["top_logprobs"], strict=True):
        assert token == max(ranked(top), key=lambda pair: pair[1] - 0.8 * weight(seen[pair[0]]))[0]
        moved += token != ranked(top)[0][0]
        seen[token] += 1
    assert moved > 0


def test_repetition_penalty_covers_the_prompt_and_the_reply(server):
    prompt = list(range(3, 150))
    plain = prompt + tokens(server, prompt=prompt, max_tokens=30)
    penalized = prompt + tokens(server, prompt=prompt, max_tokens=30, repetition_penalty=100)
    assert len(set(plain)) < len(plain)
    assert len(set(penalized)) == len(penalized)


def test_the_end_of_text_stops_unless_ignored_or_too_early(server):
    eager = {"logit_bias": {EOS_TOKEN_ID: 100}}
    ended = choice(server, ignore_eos=False, skip_special_tokens=False, **eager)
    assert (ended["token_ids"], ended["text"]) == ([EOS_TOKEN_ID], "")
    assert (ended["finish_reason"], ended["stop_reason"]) == ("stop", None)
    assert tokens(server, ignore_eos=False, min_tokens=5, **eager).index(EOS_TOKEN_ID) == 5
    assert tokens(server, **eager) == [EOS_TOKEN_ID] * 12
    assert choice(server, ignore_eos=False, max_tokens=1, **eager)["finish_reason"] == "stop"


def test_special_tokens_are_skipped_unless_asked_for(server):
    special = {"logit_bias": {1: 100}, "max_tokens": 2}
    assert choice(server, **special)["text"] == ""
    assert choice(server, skip_special_tokens=False, **special)["text"] == "<|im_start|>" * 2


def test_a_stop_token_ends_the_text_before_itself(server, tokenizer):
    fields = {"logit_bias": {A: 60, B: 100}, "min_tokens": 3, "stop_token_ids": [B]}
    ended = choice(server, **fields)
    assert (ended["token_ids"], ended["text"]) == ([A, A, A, B], tokenizer.decode([A, A, A]))
    assert (ended["finish_reason"], ended["stop_reason"]) == ("stop", B)
    assert choice(server, include_stop_str_in_output=True, **fields)["text"] == tokenizer.decode([A, A, A, B])


def test_min_tokens_holds_off_stop_strings(server, tokenizer):
    letter = tokenizer.decode([A])
    ended = choice(server, logit_bias={A: 100}, stop=letter, min_tokens=4)
    assert (ended["text"], len(ended["token_ids"]), ended["stop_reason"]) == (letter * 4, 5, letter)
