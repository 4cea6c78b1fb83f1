"""What an operator sees and sets: status, metrics, keys, ports, templates and defaults."""

import json
import re
import shutil
import time

import httpx
import pytest

from tests.gateway.calls import CHAT, body, choice, error_of, metrics, post, reply, tokens
from tests.harness.client import RequestError, wait_for
from tests.harness.processes import Server


def test_the_cluster_status_is_fresh(server):
    before = server.replica()
    tokens(server, model="first", prompt=[5, 6, 7], max_tokens=4)
    after = server.replica()
    assert (after["state"], after["device"].split()[0], after["dtype"]) == ("ready", "CPU", "float32")
    assert (after["steps"] - before["steps"], after["rows"] - before["rows"]) == (4, 6)
    assert after["free_pages"] + after["kv_pages"] + after["adapter_pages"] == after["total_pages"]
    assert after["resident_adapters"] >= 1


def test_metrics_count_requests_and_tokens(server):
    before = metrics(server)
    reply(server, prompt=[5, 6, 7], max_tokens=4, n=2)
    post(server, n=0)
    post(server, model="nobody")
    growth = {series: value - before.get(series, 0) for series, value in metrics(server).items()}
    expected = {f'lorafleet_requests_total{{status="{status}"}}': 1 for status in (200, 400, 404)} | {
        "lorafleet_prompt_tokens_total": 3,
        "lorafleet_generated_tokens_total": 8,
        "lorafleet_time_to_first_token_seconds_count": 2,
        "lorafleet_time_between_tokens_seconds_count": 6,
        "lorafleet_request_duration_seconds_count": 1,
        f'lorafleet_replica_rows_total{{replica="{server.replica()["id"]}"}}': 12,
    }
    assert {series: growth[series] for series in expected} == expected


def test_the_vllm_gauges_show_what_runs(server):
    stack = [{"name": "first"}, {"name": "second"}]
    generation = server.start(body(adapters=stack, max_tokens=2000, n=3))
    started = int(time.time())
    samples = wait_for(
        lambda: (found := metrics(server))["vllm:num_requests_running"] == 3 and found, "three choices"
    )
    generation.close()
    assert samples["vllm:num_requests_waiting"] == 0
    assert 0 < samples["vllm:kv_cache_usage_perc"] < 1
    (info,) = (series for series in samples if series.startswith("vllm:lora_requests_info"))
    labels = dict(re.findall(r'(\w+)="([^"]*)"', info))
    assert int(labels.pop("max_lora")) > 2
    assert labels == {"running_lora_adapters": "first,second", "waiting_lora_adapters": ""}
    assert samples[info] >= started
    wait_for(lambda: server.replica()["running"] == 0, "an idle replica")


def test_a_key_guards_all_but_the_probes_and_stays_out_of_the_log(launcher, llama, first_adapter):
    server = Server(launcher.start("serve", llama, "--api-key", "sesame-open", "--log-level", "debug"))
    wait_for(lambda: server.http.get("/ready").status_code == 200, "a replica")
    assert [server.http.get(path).status_code for path in ("/health", "/metrics")] == [200, 401]
    for header in ("", "Bearer sesame", "Bearer sesame-open2", "Basic sesame-open"):
        server.http.headers["Authorization"] = header
        for response in (post(server), server.http.get("/v1/models"), server.http.get("/tokenizer_info")):
            assert "sesame" not in error_of(response, 401)["message"]
    server.http.headers["Authorization"] = "bearer sesame-open"
    assert len(tokens(server, prompt="a private matter")) == 12
    error_of(post(server, prompt={"a private matter": 1}), 400)
    assert "--adapter-root" in error_of(server.load_adapter("first", first_adapter), 403)["message"]
    assert not re.search("sesame|private matter", server.process.log())


def test_a_gateway_alone_is_healthy_but_not_ready(launcher, llama):
    port = launcher.reserve_endpoint().rpartition(":")[2]
    flags = (
        "--scheduler",
        launcher.reserve_endpoint(),
        "--metrics-port",
        port,
        "--unavailable-timeout-ms",
        100,
    )
    server = Server(launcher.start("gateway", llama, *flags))
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False) as probes:
        statuses = [probes.get(path).status_code for path in ("/health", "/ready", "/v1/models")]
        assert statuses == [200, 503, 404]
        assert "lorafleet_scheduler_connected 0\n" in probes.get("/metrics").text
    error_of(server.http.get("/metrics"), 404)
    assert (server.replicas(), server.model_names()) == ([], ["base"])
    for response in (post(server), post(server, stream=True), server.unload_adapter("a")):
        assert "no scheduler" in error_of(response, 503)["message"]
        assert int(response.headers["retry-after"]) > 0


def test_a_waiting_request_gets_a_503_when_the_gateway_stops(launcher, llama):
    server = Server(launcher.start("gateway", llama, "--scheduler", launcher.reserve_endpoint()))
    generation = server.start(body())
    wait_for(lambda: metrics(server)["vllm:num_requests_waiting"] == 1, "the request to wait")
    assert server.process.stop() == 0
    with pytest.raises(RequestError, match="503: the gateway is shutting down"):
        generation.result()


def test_a_template_file_overrides_the_models_and_takes_variables(launcher, llama, tokenizer, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% if messages[0].role != 'pirate' %}{{ raise_exception('pirates only') }}{% endif %}"
        "{{ greeting }} {{ messages[0].content }} {{ documents[0].title }}"
    )
    server = Server(
        launcher.start(
            "gateway", llama, "--scheduler", launcher.reserve_endpoint(), "--chat-template", template
        )
    )
    fields = {"chat_template_kwargs": {"greeting": "Ahoy"}, "documents": [{"title": "map"}]}
    answer = server.http.post(
        "/tokenize", json={"messages": [{"role": "pirate", "content": "there"}], **fields}
    )
    assert answer.json()["tokens"] == tokenizer.encode("Ahoy there map")
    assert "pirates only" in error_of(post(server, CHAT), 400)["message"]


def test_defaults_come_from_the_generation_config(launcher, server, llama, tmp_path):
    greedy = tokens(server)
    end = next(token for token in greedy[6:] if token not in greedy[:6])
    folder = shutil.copytree(llama, tmp_path / "model")
    config = {"top_k": 1, "max_new_tokens": 5, "eos_token_id": [300, end]}
    (folder / "generation_config.json").write_text(json.dumps(config))
    tuned = launcher.serve(folder)
    assert tokens(tuned, temperature=None, max_tokens=None) == greedy[:5]
    assert tokens(tuned, temperature=2, top_k=-1, seed=1) == tokens(server, temperature=2, seed=1) != greedy
    assert tokens(tuned, ignore_eos=False) == greedy[: greedy.index(end) + 1]


def test_a_model_without_a_tokenizer_serves_token_ids(launcher, llama, tmp_path):
    (tmp_path / "model").mkdir()
    shutil.copy(llama / "config.json", tmp_path / "model")
    server = launcher.serve(tmp_path / "model", "--load-format", "dummy")
    ended = choice(server, prompt=[5, 6], logprobs=0, ignore_eos=False, min_tokens=3, logit_bias={2: 100})
    assert (ended["text"], len(ended["token_ids"]), ended["logprobs"]["tokens"][-1]) == ("", 4, "token_id:2")
    for response in (post(server), post(server, prompt=[5], stop="x"), post(server, "/tokenize")):
        assert "no tokenizer.json" in error_of(response, 400)["message"]
    assert "no chat template" in error_of(post(server, CHAT), 400)["message"]


def test_a_large_prompt_holds_up_no_other_request(server):
    # The text takes far longer to tokenize than a token takes to draw, and then proves too long to serve.
    refused = 'lorafleet_requests_total{status="400"}'
    before = metrics(server).get(refused, 0)
    text = " ".join(f"adapter{index}" for index in range(600_000))
    large = server.start(body(prompt=text, truncate_prompt_tokens=2048))
    for _ in range(3):
        assert len(tokens(server, prompt="x", max_tokens=1)) == 1
    assert metrics(server).get(refused, 0) == before
    with pytest.raises(RequestError, match="context length"):
        large.result()


def test_the_prefix_cache_and_merges_show_in_the_metrics(server):
    label = f'{{replica="{server.replica()["id"]}"}}'
    hits = f"lorafleet_replica_prefix_hit_tokens_total{label}"
    reply(server, prompt=[7] * 100, cache_salt="metrics")
    before = metrics(server)[hits]
    usage = reply(server, prompt=[7] * 100, cache_salt="metrics")["usage"]
    samples = metrics(server)
    assert samples[hits] - before == usage["prompt_tokens_details"]["cached_tokens"] > 0
    assert samples[f"lorafleet_replica_cached_pages{label}"] > 0
    assert samples[f"lorafleet_replica_merged{label}"] == 0
