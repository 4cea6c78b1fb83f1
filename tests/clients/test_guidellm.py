"""GuideLLM benchmarks an adapter."""

import json

from tests.clients.third_party import run_client
from tests.harness.processes import adapter_flags

REQUESTS = 8
OUTPUT_TOKENS = 12


def test_every_request_succeeds_and_is_timed(launcher, llama, adapters, tmp_path):
    server = launcher.serve(llama, *adapter_flags(adapters(llama, "tuned")))
    options = {
        "--backend": f"kind=openai_http,target={server.url},model=tuned",
        "--tokenizer": f"kind=huggingface_auto,model={llama}",
        "--data-loader": f"kind=pytorch,samples={REQUESTS}",
        "--profile": "kind=concurrent,streams=4",
        "--constraint": f"kind=max_requests,count={REQUESTS}",
        "--data": f"kind=synthetic_text,prompt_tokens=32,output_tokens={OUTPUT_TOKENS}",
    }
    flags = [word for option in options.items() for word in option]
    run_client("guidellm", "run", *flags, "--disable-console-interactive", folder=tmp_path)

    (benchmark,) = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    metrics = benchmark["metrics"]
    assert (metrics["request_totals"]["successful"], metrics["request_totals"]["errored"]) == (REQUESTS, 0)
    assert metrics["output_token_count"]["successful"]["total_sum"] == REQUESTS * OUTPUT_TOKENS
    assert metrics["time_to_first_token_ms"]["successful"]["min"] > 0
    assert [row["adapter"] for row in server.http.get("/v1/usage").json()["data"]][-1] == "tuned"
