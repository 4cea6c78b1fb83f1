"""Command lines of `vllm serve`, in the forms that its docs use, start or get all their problems at once."""

import json
import shlex
import shutil

import pytest

from tests.gateway.calls import CHAT, choice, error_of, reply, tokens
from tests.harness.adapters import edit_json
from tests.harness.client import request
from tests.harness.oracle import Oracle
from tests.harness.processes import Server


@pytest.fixture
def serve(start, llama, small):
    """Runs the flags as they are; variables make the server small, and pick its port."""

    def serve(flags):
        words = shlex.split(flags.replace("MODEL", str(llama)).replace("ADAPTER", str(small[0])))
        modest = {"PORT": 0, "DEVICE": "cpu", "THREADS": 1, "POOL_MEMORY": "64MiB"}
        server = Server(
            start("serve", *words, **{f"LORAFLEET_{key}": value for key, value in modest.items()})
        )
        server.process.wait_for_log("Ready at")
        return server

    return serve


@pytest.mark.parametrize(
    ("flags", "needless"),
    [
        (
            "MODEL --enable-lora --lora-modules sql-lora=ADAPTER --max-loras 4 --max-lora-rank 64",
            ["--enable-lora", "--max-loras", "--max-lora-rank"],
        ),
        (
            "--enable-lora MODEL --lora-target-modules o_proj qkv_proj down_proj",
            ["--enable-lora", "--lora-target-modules"],
        ),
        (
            "MODEL --trust-remote-code --enable-chunked-prefill --max_num_batched_tokens 1024",
            ["--trust-remote-code", "--enable-chunked-prefill"],
        ),
        (
            """MODEL -O2 --compilation-config '{"compile_sizes": [1, 2]}' --enforce-eager""",
            ["-O2", "--compilation-config"],
        ),
        (
            "MODEL --reasoning-parser deepseek_r1 --structured-outputs-config.backend xgrammar "
            "--enable-auto-tool-choice --tool-call-parser hermes",
            ["--structured-outputs-config.backend"],
        ),
        (
            "--model MODEL -tp 2 --numa-bind --numa-bind-nodes 0 1 --no-enable-prefix-caching",
            ["--numa-bind", "--numa-bind-nodes"],
        ),
        ("MODEL --api-server-count 4 -dp 2 --dtype auto --max-num-seqs 8", ["--api-server-count"]),
    ],
)
def test_a_command_line_starts_and_names_each_needless_flag(serve, flags, needless):
    server = serve(flags)
    log = server.process.log()
    assert [
        line.split(": ")[1].split()[0] for line in log.splitlines() if "not needed here" in line
    ] == needless
    assert len(tokens(server, model=server.model_names()[-1])) == 12
    replica = server.replicas()[0]
    assert (replica["tp"], replica["max_running"]) == (
        2 if "-tp" in flags else 1,
        8 if "seqs" in flags else 256,
    )


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        (
            "--tensor-parallel-size 8 --pipeline-parallel-size 2 --nnodes 2 --master-addr 192.0.2.1 "
            "--distributed-executor-backend ray",
            ["--pipeline-parallel-size", "--nnodes", "--master-addr"],
        ),
        (
            "--host 0.0.0.0 --uds /tmp/socket --kv-cache-dtype fp8_e5m2",
            ["--uds", "--kv-cache-dtype", "--api-key"],
        ),
        (
            """--kv-transfer-config '{"kv_role": "kv_both"}' --hf-token hf_secret""",
            ["--kv-transfer-config", "HF_TOKEN"],
        ),
        (
            "--max-lora-rnak 8 --gpu-memory-utilisation 0.5 --port many",
            ["did you mean --max-lora-rank?", "did you mean --gpu-memory-utilization?", "--port: 'many'"],
        ),
    ],
)
def test_every_problem_is_reported_in_one_launch(run, llama, flags, causes):
    result = run("serve", llama, *shlex.split(flags))
    assert result.returncode == 2 and "hf_secret" not in result.stderr
    for line, cause in zip(result.stderr.splitlines(), causes, strict=True):
        assert cause in line


def test_a_misspelt_command_gets_the_nearest(run):
    assert "did you mean serve?" in run("sevre").stderr
    assert "did you mean adapter rollback?" in run("adapter", "rolback").stderr


def test_a_yaml_file_gives_flags_and_the_command_line_wins(serve, llama, small, tmp_path):
    file = tmp_path / "config.yaml"
    lines = [
        f"model: {llama}",
        "max_model_len: 99",
        "max-num-seqs: 5",
        "enable-lora: true",
        "enforce-eager: false",
    ]
    lines += ["served-model-name:", "  - one", "  - two", "lora-modules:", f"  - a={small[0]}"]
    file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    server = serve(f"--max-num-seqs 7 --config {file}")
    assert server.model_names() == ["one", "two", "a"] and server.replica()["max_running"] == 7
    assert server.http.get("/v1/models/two").json()["max_model_len"] == 99
    assert tokens(server, model="two") == tokens(server, model="one")
    assert reply(server, model="two:a")["adapter_versions"] == ["a@1"]
    error_of(server.load_adapter("two", small[0]), 400)


def test_overrides_compute_what_an_edited_config_would(launcher, run, llama, tmp_path):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
    server = launcher.serve(llama, "--hf-overrides", json.dumps({"rope_scaling": rope}))
    edited = shutil.copytree(llama, tmp_path / "edited")
    theta = json.loads((llama / "config.json").read_text())["rope_parameters"]["rope_theta"]
    edit_json(
        edited / "config.json", lambda config: config.update(rope_parameters=rope | {"rope_theta": theta})
    )
    completion = server.complete(request(range(10, 70)))
    Oracle(edited).check(completion, {})
    with pytest.raises(AssertionError, match="exceeds"):
        Oracle(llama).check(completion, {})
    misspelt = run("worker", llama, "--dry-run", "--hf-overrides", '{"rope_scalling": {}}')
    assert "did you mean rope_scaling?" in misspelt.stderr


def test_flags_set_the_defaults_of_requests(launcher, llama, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{{ greeting }}{{ messages[0].content }}")
    flags = ["--chat-template", template, "--default-chat-template-kwargs", '{"greeting": "Ahoy "}']
    flags += ["--override-generation-config", '{"temperature": 0, "max_new_tokens": 3}']
    server = launcher.serve(
        llama, *flags, "--logprobs-mode", "processed_logprobs", "--return-tokens-as-token-ids"
    )

    def prompt(**fields):
        ids = reply(server, CHAT, **fields)["prompt_token_ids"]
        return server.http.post("/detokenize", json={"tokens": ids}).json()["prompt"]

    assert prompt().startswith("Ahoy Which") and prompt(chat_template_kwargs={"greeting": "Hi "}).startswith(
        "Hi W"
    )
    assert tokens(server, temperature=None, max_tokens=None) == tokens(server)[:3]
    certain = choice(server, logprobs=0, temperature=1, allowed_token_ids=[70], max_tokens=1)["logprobs"]
    assert (certain["tokens"], certain["token_logprobs"]) == (["token_id:70"], [0])
