"""Downloads, against a mock of the hub and against huggingface_hub's own use of the cache."""

import contextlib
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest

from tests.fuzz import gguf_seeds
from tests.harness.archives import tar_of
from tests.harness.client import wait_for
from tests.harness.cluster import Cluster
from tests.model.mock_hub import REPOSITORY, MockHub, etag_of

WEIGHTS = "model.safetensors"
FILES = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b"tokens",
    "chat_template.jinja": b"",
    WEIGHTS: random.Random(0).randbytes(3 << 20),
}
ADAPTER = {
    "adapter_config.json": b"{}",
    "adapter_model.safetensors": b"x" * 1000,
    "tokenizer.json": b"tokens",
}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def hub(monkeypatch, cache):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with contextlib.closing(MockHub(FILES)) as mock:
        monkeypatch.setenv("HF_ENDPOINT", mock.endpoint + "/")
        monkeypatch.setenv("HF_HOME", str(cache.parent))
        yield mock


def contents(folder):
    return {
        str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def partial_weights(cache, content):
    blobs = cache / "models--owner--name" / "blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{etag_of(WEIGHTS, FILES[WEIGHTS])}.incomplete").write_bytes(content)


def assert_gets_weights(probe):
    assert contents(probe("weights", REPOSITORY))[WEIGHTS] == FILES[WEIGHTS]


def test_each_role_fetches_only_its_files_and_only_once(hub, probe):
    assert set(contents(probe("config", REPOSITORY))) == {"config.json"}
    assert set(contents(probe("text", REPOSITORY))) == set(FILES) - {WEIGHTS}
    assert "Downloading model.safetensors: 3 of 3 MiB (100%)" in probe.run("weights", REPOSITORY).stderr
    hub.requests.clear()
    assert contents(probe("weights", REPOSITORY)) == FILES
    assert [(request.method, request.file) for request in hub.requests] == [("HEAD", "config.json")]


def test_a_gguf_file_is_fetched_alone_with_its_shards(hub, probe):
    shards = {
        "Q8/m-00001-of-00002.gguf": gguf_seeds.model(),
        "Q8/m-00002-of-00002.gguf": gguf_seeds.gguf({}, {}),
    }
    hub.files |= shards | {"other.gguf": b""}
    folder = contents(probe("weights", f"{REPOSITORY}:{min(shards)}"))
    assert {*shards.values()} < {*folder.values()}
    assert {request.file for request in hub.requests} == {*shards}


@pytest.mark.parametrize("offline", ["0", "1"])
def test_a_mistyped_path_is_not_reported_as_the_hubs_fault(offline, hub, probe, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", offline)
    monkeypatch.chdir(tmp_path)
    for folder in ("runs", REPOSITORY.partition("/")[0]):
        (tmp_path / folder).mkdir()
    for name in ("runs/tipo", "./tipo", "/tipo/model"):
        assert (
            probe.refusal("config", name, not_found=True).strip()
            == f"there is no file or folder {name}; check the path"
        )
    if offline == "0":
        assert "config.json" in contents(probe("config", REPOSITORY))


def test_autogptqs_settings_come_with_the_config(hub, probe):
    hub.files["quantize_config.json"] = b'{"bits": 3}'
    assert set(contents(probe("config", REPOSITORY))) == {"config.json", "quantize_config.json"}
    assert "must be 4 or 8, not 3" in probe.refusal("weights", REPOSITORY)
    assert not hub.downloads(WEIGHTS)


def test_huggingface_hub_reads_what_was_cached(hub, probe, cache):
    folder = Path(probe("weights", REPOSITORY, "refs/pr/1"))
    options = {"revision": "refs/pr/1", "cache_dir": cache}
    assert huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS, local_files_only=True, **options) == str(
        folder / WEIGHTS
    )
    absent = huggingface_hub.try_to_load_from_cache(REPOSITORY, "generation_config.json", **options)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(cache)
    assert (scan.warnings, scan.size_on_disk) == ([], len(FILES[WEIGHTS]) + len(FILES["config.json"]))


def test_what_huggingface_hub_cached_is_not_fetched_again(hub, probe, cache, monkeypatch):
    for file in ("config.json", WEIGHTS):
        huggingface_hub.hf_hub_download(REPOSITORY, file, cache_dir=cache, endpoint=hub.endpoint, token=False)
    monkeypatch.setenv("HF_HOME", str(cache / "elsewhere"))
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    hub.commit = "b" * 40  # A new commit of the same files shares their blobs.
    assert Path(probe("weights", REPOSITORY)).name == hub.commit
    assert_gets_weights(probe)
    assert len(hub.downloads(WEIGHTS)) == len(hub.downloads("config.json")) == 1


def test_shards_are_fetched_by_the_index_and_stay_in_the_snapshot(hub, probe):
    shards = {"a.safetensors": b"a", "b #2.safetensors": b"b"}
    index = {"weight_map": {name: name for name in shards}}
    hub.files = {
        "config.json": FILES["config.json"],
        **shards,
        WEIGHTS + ".index.json": json.dumps(index).encode(),
    }
    assert contents(probe("weights", REPOSITORY)) == hub.files
    hub.commit = "b" * 40
    hub.files[WEIGHTS + ".index.json"] = b'{"weight_map": {"x": "../../out.safetensors"}}'
    assert "beside the index" in probe.refusal("weights", REPOSITORY)


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_download_resumes_after_each_break(knows_ranges, hub, probe, cache):
    partial_weights(cache, FILES[WEIGHTS][:1000])
    hub.knows_ranges = knows_ranges
    hub.breaks = [50_000, 60_000, 70_000, 80_000]
    assert_gets_weights(probe)
    assert [get.range for get in hub.downloads(WEIGHTS)] == [
        f"bytes={at}-" for at in (1000, 50_000, 60_000, 70_000, 80_000)
    ]


@pytest.mark.parametrize("size", [1000, 4 << 20])
def test_a_damaged_partial_file_is_fetched_afresh(size, hub, probe, cache):
    partial_weights(cache, bytes(size))
    assert_gets_weights(probe)


@pytest.mark.parametrize(
    ("alter", "cause"), [(bytes.upper, "checksum"), (lambda content: content * 2, "announced")]
)
@pytest.mark.parametrize("file", ["config.json", WEIGHTS])
def test_wrong_content_never_enters_the_cache(file, alter, cause, hub, probe):
    hub.alter = lambda content: alter(content) if content == FILES[file] else content
    message = probe.refusal("weights", REPOSITORY)
    assert file in message and cause in message
    hub.alter = bytes
    assert contents(probe("weights", REPOSITORY))[file] == FILES[file]


def test_roles_that_start_together_share_one_download(hub, probe):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_gets_weights, [probe] * 4))
    assert len(hub.downloads(WEIGHTS)) == 1


@pytest.mark.parametrize("from_file", [True, False])
def test_the_token_goes_to_the_hub_and_not_to_the_storage_service(from_file, hub, probe, cache, monkeypatch):
    cache.parent.mkdir()
    (cache.parent / "token").write_text("made-up\n" if from_file else "overridden")
    if not from_file:
        monkeypatch.setenv("HF_TOKEN", "made-up\r\n")
    assert contents(probe("weights", "former/name"))[WEIGHTS] == FILES[WEIGHTS]
    assert {(each.on_storage, each.authorization) for each in hub.requests} == {
        (False, "Bearer made-up"),
        (True, None),
    }
    assert {each.method for each in hub.requests if each.on_storage} == {
        "GET"
    }  # Its links are signed for GET.


def test_offline_only_the_cache_is_used(hub, probe, monkeypatch):
    folder = probe("text", REPOSITORY)
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert probe("text", REPOSITORY) == probe("text", REPOSITORY, hub.commit) == folder
    assert "model.safetensors of owner/name is not in the cache" in probe.refusal("weights", REPOSITORY)
    assert "HF_HUB_OFFLINE" in probe.refusal("config", "owner/other")
    assert not hub.requests


def test_the_cache_stands_in_for_a_hub_that_is_down(hub, probe):
    folder = probe("weights", REPOSITORY)
    hub.faults["config.json"] = (503, "")
    assert probe("weights", REPOSITORY) == folder
    hub.close()
    assert probe("weights", REPOSITORY) == folder
    assert "cannot be reached" in probe.refusal("config", "owner/other")


def test_a_failure_is_not_taken_for_a_missing_file(hub, probe):
    hub.faults["chat_template.jinja"] = (500, "")
    assert "500 for chat_template.jinja" in probe.refusal("text", REPOSITORY)


def test_a_busy_hub_is_asked_again_after_the_wait_that_it_names(hub, probe):
    hub.files = ADAPTER | {"chat_template.jinja": b"own"}
    hub.waits = {"adapter_config.json": [0] * 5, "chat_template.jinja": [1]}
    result = probe.run("locate-adapter", REPOSITORY, 2000)
    assert "trying again in 1 s" in result.stdout and not any(hub.waits.values())
    assert contents(probe("locate-adapter", REPOSITORY, 2000)) == hub.files


def test_a_partial_cache_does_not_stand_in_for_a_hub_that_is_down(hub, probe):
    probe("config", REPOSITORY)
    hub.faults = dict.fromkeys(FILES, (429, ""))
    assert "the hub cannot say whether it exists" in probe.refusal("text", REPOSITORY)


def test_the_template_for_tools_is_fetched(hub, probe):
    hub.files["additional_chat_templates/tool_use.jinja"] = b"tools"
    assert contents(probe("text", REPOSITORY))["additional_chat_templates/tool_use.jinja"] == b"tools"


def test_modelopts_4_bit_checkpoint_is_refused_before_its_weights_are_fetched(hub, probe):
    hub.files["hf_quant_config.json"] = b'{"quantization": {"quant_algo": "NVFP4"}}'
    assert "NVFP4" in probe.refusal("weights", REPOSITORY)
    assert not hub.downloads(WEIGHTS)


@pytest.mark.parametrize("suffix", ["/run/2", "/run/2@refs/pr/1", "@main/run/2", "@refs/pr/1/run/2"])
def test_an_adapters_id_takes_a_folder_and_a_revision(hub, probe, suffix):
    hub.files = {f"run/2/{name}": content for name, content in ADAPTER.items()} | {
        "tokenizer_config.json": b"{}"
    }
    assert contents(probe("locate-adapter", REPOSITORY + suffix, 2000)) == ADAPTER
    assert "no revision v9" in probe.refusal("locate-adapter", REPOSITORY + "/run/2@v9", 2000, not_found=True)
    assert "no file or folder" in probe.refusal("locate-adapter", REPOSITORY + "/../x", 2000, not_found=True)


def test_the_scheduler_fetches_only_the_shards_that_it_compares(hub, launcher, checkpoints, adapters):
    llama = checkpoints("llama3")
    hub.files = contents(llama)
    shards = json.loads(hub.files[WEIGHTS + ".index.json"])["weight_map"]
    cluster = Cluster(launcher, REPOSITORY, workers=0)
    wait_for(lambda: cluster.gateway.http.get("/v1/adapters").is_success, "the scheduler")

    def fetched_for(name, **options):
        cluster.gateway.upload(
            name, tar_of(adapters(llama, name, 2, ["q_proj"], **options))
        ).raise_for_status()
        return {shard for shard in shards.values() if hub.downloads(shard)}

    assert fetched_for("plain") == set()
    ends = {shard for tensor, shard in shards.items() if ".layers." not in tensor}
    assert fetched_for("head", modules_to_save=["lm_head"]) == ends != set(shards.values())
    cluster.scheduler.stop()
    cluster.restart_scheduler()
    wait_for(lambda: cluster.gateway.http.get("/v1/adapters").is_success, "the scheduler")
    assert fetched_for("norms", modules_to_save=["input_layernorm"]) == set(shards.values())


def test_each_refusal_names_its_cause(hub, probe):
    assert "HF_TOKEN" in probe.refusal("config", "owner/other", not_found=True)
    assert "no revision v9" in probe.refusal("config", REPOSITORY, "v9", not_found=True)
    hub.faults["config.json"] = (403, "GatedRepo")
    assert "gated" in probe.refusal("config", REPOSITORY)
    hub.faults.clear()
    hub.files = ADAPTER
    assert "an adapter, not a model" in probe.refusal("config", REPOSITORY)
    hub.commit, hub.files = "b" * 40, {"config.json": FILES["config.json"], "pytorch_model.bin": b"x"}
    assert ".bin weights" in probe.refusal("weights", REPOSITORY)
    hub.commit, hub.files = "c" * 40, {**FILES, "config.json": b'{"model_type": "mamba"}'}
    assert "mamba" in probe.refusal("weights", REPOSITORY)
    assert not hub.downloads(WEIGHTS) and not hub.downloads("pytorch_model.bin")


def test_names_that_would_leave_the_cache_are_refused(hub, probe, cache):
    for name in ("../none", "/none/such", "a/b/c", "a--b/c", "a/b?c", ""):
        assert "no file or folder" in probe.refusal("config", name, not_found=True)
    assert "not a branch" in probe.refusal("config", REPOSITORY, "../../x")
    assert not hub.requests
    for header, cause in (("X-Repo-Commit", "names no commit"), ("ETag", "ETag")):
        hub.header_overrides = {header: "../../x"}
        assert cause in probe.refusal("config", REPOSITORY)
    assert not cache.exists()


def test_a_redirect_stays_on_http_and_ends(hub, probe, tmp_path):
    hub.header_overrides = {"Location": tmp_path.as_uri()}
    assert "not an http or https address" in probe.refusal("config", "former/name")
    hub.header_overrides = {"Location": "/former/name/resolve/main/config.json"}
    assert "redirects more than" in probe.refusal("config", "former/name")


def test_a_cache_that_cannot_be_written_is_named(hub, probe, cache):
    cache.parent.write_text("a file")
    assert "HF_HOME" in probe.refusal("config", REPOSITORY)


def test_a_folder_is_used_as_it_is(hub, probe, tmp_path, monkeypatch):
    (tmp_path / REPOSITORY).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert probe("weights", REPOSITORY) == probe("locate-adapter", REPOSITORY, 0) == REPOSITORY
    assert not hub.requests


def test_an_adapter_is_fetched_within_its_limit(hub, probe):
    hub.files = {**ADAPTER, "optimizer.pt": b"x"}
    assert "over the limit of 1001" in probe.refusal("locate-adapter", REPOSITORY, 1001)
    assert not hub.downloads("adapter_model.safetensors")
    assert contents(probe("locate-adapter", REPOSITORY, 1008)) == ADAPTER


@pytest.mark.parametrize(
    "names",
    [
        ("adapter_config.json", "adapter_model.bin", "generation_config.json"),
        ("adapter_config.json", "adapters.safetensors"),
        ("tuned model.nemo",),
        (
            "lora_weights.json",
            "model.layers.0.self_attention.adapter_layer.lora_kqv_adapter.0.linear_in.weight.bin",
        ),
    ],
)
def test_each_format_is_fetched_and_then_found_offline(names, hub, probe, monkeypatch):
    files = {name: name.encode() for name in names}
    hub.files = {
        **files,
        "training_args.bin": b"x",
        "0000100_adapters.safetensors": b"x",
        "../out.nemo": b"x",
    }
    folder = probe("locate-adapter", REPOSITORY, 1000)
    assert contents(folder) == files
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert probe("locate-adapter", REPOSITORY, 1000) == folder


def test_a_repository_without_one_adapter_is_refused(hub, probe):
    assert "a whole model" in probe.refusal("locate-adapter", REPOSITORY, 1000)
    hub.files = {"a.nemo": b"a", "b.nemo": b"b"}
    assert "2 .nemo files" in probe.refusal("locate-adapter", REPOSITORY, 1000)
    hub.lists_files = False
    assert "no adapter_config.json" in probe.refusal("locate-adapter", REPOSITORY, 1000)
