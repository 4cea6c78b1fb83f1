"""A name that is nearly right gets "did you mean"."""

import pytest

from tests.gateway.calls import CHAT, COMPLETIONS, error_of, post, tokens


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("temprature", "temperature"),
        ("maxTokens", "max_tokens"),
        ("max_token", "max_tokens"),
        ("topP", "top_p"),
    ],
)
def test_a_misspelt_field_is_refused(server, route, typed, meant):
    error = error_of(post(server, route, **{typed: 1}), 400)
    assert error["param"] == typed and f"did you mean {meant}?" in error["message"]


def test_the_fields_of_other_servers_are_still_ignored(server):
    others = {
        "top_a": 0.1,
        "typical_p": 0.9,
        "mirostat": 1,
        "keep_alive": "5m",
        "provider": "x",
        "models": None,
    }
    assert tokens(server, **others, temprature=None) == tokens(server)


def test_a_misspelt_model_or_parameter_gets_the_nearest(server):
    assert "did you mean second?" in error_of(post(server, model="secnod"), 404)["message"]
    assert "did you mean" not in error_of(post(server, model="unheard-of"), 404)["message"]
    assert "did you mean limit?" in error_of(server.http.get("/v1/changes?limt=1"), 400)["message"]
