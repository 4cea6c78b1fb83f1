"""Images as people have them, their limits, their cache, fetching them, and losing their worker."""

import base64
import http.server
import json
import struct
import threading
import zlib

import pytest
from PIL import Image

from tests.gateway.calls import CHAT, error_of, post
from tests.harness.archives import tar_of
from tests.harness.client import BASE, wait_for
from tests.harness.cluster import Cluster
from tests.harness.seeing import as_shown, chat_about, data_url, file_of, picture, save_seeing_checkpoint

PICTURE = picture(61, 37)
PNG = file_of(PICTURE)


def turned(code):
    exif = Image.Exif()
    exif[0x0112] = code
    return exif


def with_alpha():
    image = PICTURE.copy()
    image.putalpha(picture(61, 37, 1).convert("L").point(lambda level: 255 * (level > 128)))
    return image


FORMS = {
    "jpeg": file_of(PICTURE, "JPEG"),
    "progressive": file_of(PICTURE, "JPEG", progressive=True),
    "grey jpeg": file_of(PICTURE.convert("L"), "JPEG"),
    "cmyk": file_of(PICTURE.convert("CMYK"), "JPEG"),
    "jpeg with a trailer": file_of(PICTURE, "JPEG") + b"\xff\xdamovie",
    **{f"exif {code}": file_of(PICTURE, "JPEG", exif=turned(code)) for code in range(2, 9)},
    "png with exif": file_of(PICTURE, exif=turned(6)),
    "palette": file_of(PICTURE.convert("P"), transparency=3),
    "alpha": file_of(with_alpha()),
    "grey": file_of(PICTURE.convert("L")),
    "webp": file_of(PICTURE, "WEBP"),
    "webp with alpha and exif": file_of(with_alpha(), "WEBP", lossless=True, exif=turned(8)),
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_seeing_checkpoint("qwen3-vl", tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def seer(module_launcher, checkpoint):
    return module_launcher.serve(checkpoint, "--dtype", "float32", "--allowed-media-domains", "127.0.0.1")


def logprobs_of(server, body):
    response = server.http.post(CHAT, json=body)
    assert response.status_code == 200, response.text
    return [entry["logprob"] for entry in response.json()["choices"][0]["logprobs"]["content"]]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_gives_what_its_pixels_do(seer, form):
    served = logprobs_of(seer, chat_about(FORMS[form]))
    assert served == logprobs_of(seer, chat_about(file_of(as_shown(FORMS[form]))))
    assert served != logprobs_of(seer, chat_about(PNG))


def test_16_bits_give_what_8_do(seer):
    grey = PICTURE.convert("L")
    deep = Image.frombytes("I;16", grey.size, b"".join(bytes([level, level]) for level in grey.tobytes()))
    assert logprobs_of(seer, chat_about(file_of(deep))) == logprobs_of(seer, chat_about(file_of(grey)))


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ([PNG[:-40]], "cut short"),
        ([FORMS["jpeg"][:-40]], "cut short"),
        ([FORMS["webp"][:-40]], "cut short"),
        ([PNG[:60] + bytes(40) + PNG[100:]], "damaged"),
        ([file_of(PICTURE, "GIF")], "not a JPEG, PNG or WebP"),
        ([claiming(12000, 12000)], "12000 by 12000"),
        ([claiming(402, 2)], "200 times"),
        (33 * [PNG], "limit of 32"),
        (["data:image/png;base64,*"], "base64"),
        (["file:///image.png"], "data:image"),
    ],
    ids=range(10),
)
def test_a_bad_image_is_refused(seer, images, words):
    assert words in error_of(post(seer, CHAT, **chat_about(*images)), 400)["message"]


def test_text_that_spells_an_images_mark_is_refused(seer):
    body = chat_about(PNG)
    body["messages"][0]["content"][1]["text"] = "<image>"
    assert "one <image> for each image" in error_of(post(seer, CHAT, **body), 400)["message"]


def test_the_other_dialects_take_images(seer):
    expected = seer.http.post(CHAT, json=chat_about(PNG)).json()["usage"]["prompt_tokens"]
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PNG).decode()}
    parts = [{"type": "image", "source": source}, {"type": "text", "text": "The user asks"}]
    message = post(
        seer, "/v1/messages", model=BASE, max_tokens=1, messages=[{"role": "user", "content": parts}]
    )
    parts = [
        {"type": "input_image", "image_url": data_url(PNG)},
        {"type": "input_text", "text": "The user asks"},
    ]
    response = seer.http.post(
        "/v1/responses", json={"max_output_tokens": 16, "input": [{"role": "user", "content": parts}]}
    )
    usage = message.json()["usage"]
    assert usage["input_tokens"] + (usage.get("cache_read_input_tokens") or 0) == expected
    assert response.json()["usage"]["input_tokens"] == expected


def test_a_replaced_adapter_meets_no_stale_features(seer, checkpoint, adapters):
    towers = [adapters(checkpoint, name, 4, ["qkv", "linear_fc2"], gain=1.5) for name in ("old", "new")]
    served = []
    for tower in towers:
        assert seer.upload("eyes", tar_of(tower)).status_code == 200
        served.append(logprobs_of(seer, chat_about(PNG, model="eyes")))
    assert served[0] != served[1] == logprobs_of(seer, chat_about(PNG, model="eyes", cache_salt="fresh"))


def test_a_change_to_the_tower_that_is_not_computed_refuses_only_images(seer, checkpoint, adapters):
    dora = adapters(checkpoint, "dora", 4, ["qkv", "q_proj"], use_dora=True)
    assert "refuses images" in seer.upload("dora", tar_of(dora)).text
    assert "no plain LoRA" in error_of(post(seer, CHAT, **chat_about(PNG, model="dora")), 400)["message"]
    assert post(seer, "/v1/completions", model="dora", prompt="The").status_code == 200


def test_a_stream_with_images_outlives_its_worker(seer, checkpoint, launcher):
    body = chat_about(PNG, FORMS["webp"], max_tokens=1500)
    expected = seer.http.post(CHAT, json=body).json()["choices"][0]["token_ids"]
    cluster = Cluster(launcher, checkpoint)
    tokens = []
    with cluster.gateway.http.stream("POST", CHAT, json=body | {"stream": True}) as stream:
        for line in stream.iter_lines():
            if line.startswith("data: {"):
                tokens += json.loads(line.removeprefix("data: "))["choices"][0].get("token_ids") or []
            if tokens and len(cluster.workers) == 1:
                cluster.workers[0].kill()
                cluster.add_worker()
    assert tokens == expected
    wait_for(lambda: cluster.gateway.replica()["rows"] > 0, "rows on the second worker")


class Pictures(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        hosts = {"/near": "127.0.0.1", "/far": "localhost"}
        self.send_response(302 if self.path in hosts else 200)
        if self.path in hosts:
            self.send_header("Location", f"http://{hosts[self.path]}:{self.server.server_port}/picture")
        self.end_headers()
        self.wfile.write(PNG)

    def log_message(self, *arguments):
        pass


def test_images_are_fetched_only_from_allowed_hosts(seer, checkpoint, launcher):
    with http.server.HTTPServer(("127.0.0.1", 0), Pictures) as host:
        host.asked = []
        threading.Thread(target=host.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{host.server_port}"
        assert logprobs_of(seer, chat_about(f"{site}/near")) == logprobs_of(seer, chat_about(PNG))
        assert "localhost" in error_of(post(seer, CHAT, **chat_about(f"{site}/far")), 400)["message"]
        refusal = error_of(post(launcher.serve(checkpoint), CHAT, **chat_about(f"{site}/picture")), 400)
        assert "--allowed-media-domains" in refusal["message"]
        assert host.asked == ["/near", "/picture", "/far"]
        host.shutdown()
