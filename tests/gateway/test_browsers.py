"""HTTPS, and calls from the pages of other sites."""

import ssl
import subprocess

import httpx
import pytest

from tests.gateway.calls import COMPLETIONS, body, chunks, error_of, post, tokens
from tests.harness.archives import tar_of
from tests.harness.client import PATIENCE_S, Client, wait_for

SITE = "https://app.example.com"


def write_certificate(folder):
    files = folder / "certificate.pem", folder / "key.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    name = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", *key, *name, "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(module_launcher, llama, identity):
    flags = ("--ssl-certfile", identity[0], "--ssl-keyfile", identity[1], "--api-key", "sk-1")
    process = module_launcher.start("serve", llama, *flags, "--allowed-origins", f'["{SITE}/"]')
    client = Client(process.wait_for_log(r"Ready at (https://\S+)/v1")[1])
    trust = ssl.create_default_context(cafile=identity[0])
    client.http = httpx.Client(base_url=client.url, verify=trust, timeout=PATIENCE_S, trust_env=False)
    client.http.headers["Authorization"] = "Bearer sk-1"
    return client


def test_https_carries_replies_streams_and_uploads(server, secure, first_adapter):
    secure.upload("first", tar_of(first_adapter)).raise_for_status()
    expected = tokens(server, model="first")
    assert tokens(secure, model="first") == expected
    assert [
        token for one in chunks(secure, model="first") for token in one["choices"][0]["token_ids"]
    ] == expected
    # Both this body and this reply take many of TLS's records.
    large = {"n": 32, "logprobs": 20, "metadata": {"padding": "x" * 1_000_000}}
    assert len(post(secure, **large).raise_for_status().json()["choices"]) == 32


def test_a_hang_up_over_https_cancels_the_request(secure):
    with secure.http.stream("POST", COMPLETIONS, json=body(stream=True, max_tokens=500, n=64)) as stream:
        next(stream.iter_lines())
    wait_for(
        lambda: 'lorafleet_requests_total{status="499"} 1' in secure.http.get("/metrics").text, "the 499"
    )


def test_plain_http_is_told_of_https(secure):
    plain = Client(secure.url.replace("https:", "http:"))
    assert "https://" in error_of(plain.http.get("/health"), 400)["message"]


def test_a_key_of_another_certificate_stops_the_start(launcher, llama, identity, tmp_path):
    other_key = write_certificate(tmp_path)[1]
    process = launcher.start("serve", llama, "--ssl-certfile", identity[0], "--ssl-keyfile", other_key)
    assert f"private key from {other_key}" in process.wait_for_refusal()


def test_only_an_allowed_site_may_ask_and_read(secure):
    def ask(origin):
        wishes = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        return secure.http.options(COMPLETIONS, headers=wishes | {"Origin": origin, "Authorization": ""})

    granted = ask(SITE).raise_for_status().headers
    assert (granted["Access-Control-Allow-Origin"], granted["Access-Control-Allow-Headers"]) == (
        SITE,
        "authorization",
    )
    assert "--allowed-origins" in error_of(ask(f"{SITE}.evil.example"), 403)["message"]
    for origin, allowed in [(SITE, SITE), ("https://other.example", None)]:
        for fields, key in [(body(), "sk-1"), (body(stream=True), "sk-1"), (body(), "wrong")]:
            headers = {"Origin": origin, "Authorization": f"Bearer {key}"}
            reply = secure.http.post(COMPLETIONS, json=fields, headers=headers)
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed


def test_no_site_is_allowed_by_default(server):
    question = {"Origin": SITE, "Access-Control-Request-Method": "POST"}
    reply = server.http.options(COMPLETIONS, headers=question)
    assert reply.status_code == 403 and "Access-Control-Allow-Origin" not in reply.headers
