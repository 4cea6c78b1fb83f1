"""Listing, choosing, loading and unloading adapters."""

import pytest

from tests.gateway.calls import error_of, post, reply, tokens
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle


def test_the_base_is_listed_first_and_is_every_adapters_parent(client):
    listed = [(model.id, model.parent) for model in client.models.list()]
    assert listed == [(BASE, None), ("first", BASE), ("second", BASE)]
    assert client.models.retrieve(BASE).max_model_len == 2048


def test_every_spelling_reaches_the_adapter(server):
    expected = tokens(server, model="first")
    assert expected != tokens(server)
    spellings = [{"model": name} for name in ("first@1", f"{BASE}:first")] + [
        {"adapters": [{"name": "first"}]}
    ]
    for fields in spellings:
        answer = reply(server, **fields)
        assert (answer["choices"][0]["token_ids"], answer["adapter_versions"]) == (expected, ["first@1"])
        assert answer["model"] == fields.get("model", BASE)
    assert "first@1" in error_of(post(server, model="first@2"), 404)["message"]
    assert error_of(post(server, adapters=[{"name": "nobody"}]), 404)["param"] == "adapters"


def test_a_stack_adds_each_change_times_its_strength(server, llama, first_adapter, second_adapter):
    stack = [{"name": "first", "strength": 0.7}, {"name": "second", "strength": -1.5}]
    completion = server.complete(request([5, 6, 7], adapters=stack))
    assert completion.adapter_versions == ["first@1", "second@1"]
    Oracle(llama).check(completion, {first_adapter: 0.7, second_adapter: -1.5})
    assert tokens(server, adapters=[{"name": "first", "strength": 0}]) == tokens(server)


def test_an_adapter_is_loaded_replaced_and_unloaded(server, client, first_adapter, second_adapter):
    name = "team/naïve"
    assert server.load_adapter(name, first_adapter).status_code == 200
    assert tokens(server, model=name) == tokens(server, model="first")
    assert name in error_of(server.load_adapter(name, second_adapter), 400)["message"]

    assert server.load_adapter(name, second_adapter, load_inplace=True).status_code == 200
    assert tokens(server, model=name) == tokens(server, model="second")
    assert reply(server, model=name)["adapter_versions"] == [f"{name}@2"]
    assert client.models.retrieve(name).root == str(second_adapter)

    assert server.unload_adapter(name).status_code == 200
    for response in (
        server.unload_adapter(name),
        post(server, model=name),
        server.http.get(f"/v1/models/{name}"),
    ):
        assert name in error_of(response, 404)["message"]


@pytest.mark.parametrize(
    "name", ["", "a,b", "a@1", "a:b", "a\nb", "a" * 257, BASE, 5], ids=lambda name: repr(name)[:8]
)
def test_an_unusable_name_is_refused(server, first_adapter, name):
    assert error_of(server.load_adapter(name, first_adapter), 400)["param"] == "lora_name"


def test_a_missing_path_is_a_404_and_an_empty_folder_a_400(server, tmp_path):
    assert "missing" in error_of(server.load_adapter("x", tmp_path / "missing"), 404)["message"]
    assert "adapter_config.json" in error_of(server.load_adapter("x", tmp_path), 400)["message"]
