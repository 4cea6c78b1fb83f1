"""What RL and evaluation loops ask for: the prompt's scores and ids, processed scores, and barred tokens."""

import pytest
import torch

from tests.gateway.calls import CHAT, MESSAGES, PROMPT, choice, chunks, error_of, post, reply, tokens
from tests.harness.archives import tar_of
from tests.harness.oracle import FLOAT32_TOLERANCE, Oracle


@pytest.fixture(scope="module")
def logits_after(llama, first_adapter):
    """PEFT's logits after each of the tokens, under the adapter `first`."""
    model = Oracle(llama).model({first_adapter: 1.0})
    return torch.no_grad()(lambda ids: model(input_ids=torch.tensor([ids])).logits[0])


def contains(sequence, part):
    return any(sequence[start : start + len(part)] == part for start in range(len(sequence)))


@pytest.mark.parametrize("is_chat", [False, True])
def test_the_prompts_scores_and_ranks_are_pefts(server, logits_after, is_chat):
    fields = {"model": "first", "prompt_logprobs": 3, "max_tokens": 2}
    # The second request could take its prompt from the cache, which holds no scores.
    for _ in range(2):
        holder = reply(server, CHAT, **fields) if is_chat else choice(server, **fields)
        ids, (first, *scores) = holder["prompt_token_ids"], holder["prompt_logprobs"]
        assert first is None
        rows = logits_after(ids).log_softmax(-1)[:-1]
        for token, given, row in zip(ids[1:], scores, rows, strict=True):
            assert set(map(int, given)) == {token, *row.topk(3).indices.tolist()}
            for name, entry in given.items():
                assert entry["logprob"] == pytest.approx(float(row[int(name)]), abs=FLOAT32_TOLERANCE)
                bounds = [int((row > entry["logprob"] + sign * FLOAT32_TOLERANCE).sum()) for sign in (1, -1)]
                assert bounds[0] < entry["rank"] <= bounds[1]


def test_the_prompts_scores_leave_the_replys_own_as_they_were_asked(server):
    alone = choice(server, logprobs=1)["logprobs"]
    both = choice(server, logprobs=1, prompt_logprobs=5)
    assert (both["logprobs"]["tokens"], both["text"]) == (alone["tokens"], choice(server)["text"])
    assert {len(top) for top in both["logprobs"]["top_logprobs"]} == {1}
    assert choice(server, prompt_logprobs=0)["logprobs"] is None


def test_the_prompts_ids_come_once(server, tokenizer):
    assert choice(server)["prompt_token_ids"] == tokenizer.encode(PROMPT)
    assert "prompt_token_ids" not in choice(server, return_token_ids=False)
    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    first, *others = chunks(server, CHAT, n=2)
    assert first["prompt_token_ids"] == expected
    assert not any("prompt_token_ids" in chunk for chunk in others)


def test_processed_scores_are_those_of_the_distribution_that_was_drawn_from(server, logits_after):
    settings = {"temperature": 0.7, "top_k": 5, "logit_bias": {"70": 3}, "seed": 3, "logprobs": 20}
    fields = settings | {"model": "first", "return_tokens_as_token_ids": True}
    raw, processed = (choice(server, **fields, logprobs_mode=f"{m}_logprobs") for m in ("raw", "processed"))
    assert raw["token_ids"] == processed["token_ids"]
    prompt = raw["prompt_token_ids"]
    rows = logits_after(prompt + raw["token_ids"][:-1])[len(prompt) - 1 :]
    for row, token, score, top in zip(
        rows,
        raw["token_ids"],
        raw["logprobs"]["token_logprobs"],
        processed["logprobs"]["top_logprobs"],
        strict=True,
    ):
        assert score == pytest.approx(float(row.log_softmax(-1)[token]), abs=FLOAT32_TOLERANCE)
        row[70] += 3
        kept = row.topk(5)
        names = [f"token_id:{index}" for index in kept.indices.tolist()]
        expected = dict(zip(names, (kept.values / 0.7).log_softmax(-1).tolist(), strict=True))
        possible = {name: value for name, value in top.items() if value > -9999}
        assert possible == pytest.approx(expected, abs=2 * FLOAT32_TOLERANCE)


def test_only_allowed_tokens_are_drawn(server):
    allowed = [70, 71, 200]
    drawn = tokens(server, allowed_token_ids=allowed, temperature=50, seed=1, max_tokens=60)
    assert set(drawn) == set(allowed)


def test_a_bad_word_is_barred_only_whole(server, tokenizer):
    word = tokenizer.encode("zq", add_special_tokens=False)
    assert len(word) == 2
    fields = {"allowed_token_ids": word, "temperature": 50, "seed": 2, "max_tokens": 40, "n": 8}
    free, barred = (
        [one["token_ids"] for one in reply(server, **fields, bad_words=words)["choices"]]
        for words in ([], ["zq"])
    )
    assert all(contains(drawn, word) for drawn in free)
    assert not any(contains(drawn, word) for drawn in barred)
    assert {token for drawn in barred for token in drawn} == set(word)


def test_settings_that_leave_no_token_are_an_error(server, tokenizer):
    letter = tokenizer.encode("z", add_special_tokens=False)
    assert (
        "leave no token" in error_of(post(server, allowed_token_ids=letter, bad_words=["z"]), 400)["message"]
    )
    constrained = post(server, allowed_token_ids=letter, structured_outputs={"choice": ["a"]})
    assert constrained.status_code == 400, constrained.text


@pytest.mark.parametrize(
    "fields",
    [
        {"allowed_token_ids": []},
        {"allowed_token_ids": [10**6]},
        {"allowed_token_ids": [1] * 1025},
        {"bad_words": [" "]},
        {"bad_words": ["zq" * 400] * 3},
        {"logprobs_mode": "raw_logits"},
        {"prompt_logprobs": 21},
        {"prompt_logprobs": 1, "stream": True},
    ],
)
def test_a_bad_value_is_refused_by_name(server, fields):
    assert error_of(post(server, **fields), 400)["param"].startswith(next(iter(fields)))


def test_pushed_weights_leave_no_old_versions(server, first_adapter, second_adapter):
    for step, folder in enumerate([first_adapter, second_adapter] * 2, 1):
        pushed = server.upload("policy", tar_of(folder), keep="1").raise_for_status().json()
        assert [version["version"] for version in pushed["versions"]] == [step]
        assert tokens(server, model="policy") == tokens(server, model=folder.name)
    server.load_adapter("policy", first_adapter, load_inplace=True, keep=1).raise_for_status()
    assert len(server.adapter("policy")["versions"]) == 1
    # A staged version does not take the active one with it.
    staged = server.upload("policy", tar_of(second_adapter), keep="1", activate="false").json()
    assert [version["version"] for version in staged["versions"]] == [5, 6]
    server.unload_adapter("policy").raise_for_status()
