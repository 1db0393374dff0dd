import logging
import traceback

import pytest

from swrouter_sdk import Endpoint, SWRouter, SWRouterError
from swrouter_sdk.errors import ConfigError
from tests.support.chats import user
from tests.support.scripted import Error, error

AMBIENT = ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "HF_TOKEN"]


@pytest.fixture(autouse=True)
def ambient_secrets(monkeypatch):
    for name in AMBIENT:
        monkeypatch.setenv(name, f"ambient-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient-header\nAuthorization: Bearer ambient-auth")
    monkeypatch.setenv("OWN_KEY", "sk-own-secret\n")


@pytest.mark.parametrize("provider", ["openai", "vllm", "huggingface"])
def test_a_key_goes_only_to_its_own_endpoint(ask, scripted, provider):
    keyed, other = scripted(error(503, "Down")), scripted()
    pool = [keyed.endpoint("keyed", provider=provider, api_key_env="OWN_KEY"), other.endpoint(provider=provider)]
    ask(SWRouter(pool), [user("Hi")])
    assert {headers["authorization"] for headers in keyed.headers} == {"Bearer sk-own-secret"}
    assert {headers.get("authorization") for headers in other.headers} == {None}
    assert "ambient" not in str(keyed.headers + other.headers)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"provider": "openai"}, "ambient-OPENAI_API_KEY"),
        ({"provider": "huggingface"}, "ambient-HF_TOKEN"),
        ({"base_url": "https://abc.us-east-1.aws.endpoints.huggingface.cloud/v1"}, "ambient-HF_TOKEN"),
        ({"base_url": "http://api.openai.com/v1"}, None),
        ({"base_url": "https://api.openai.com.example.com/v1"}, None),
        ({"provider": "huggingface", "base_url": "https://router.huggingface.co.example.com/v1"}, None),
    ],
)
def test_ambient_keys_apply_only_to_their_own_hosts(settings, key):
    resolved = Endpoint(name="a", model="m", **settings).resolve_key()
    assert (resolved and resolved.get_secret_value()) == key


def test_a_redirect_is_not_followed(ask, scripted):
    elsewhere = scripted()
    moved = scripted(Error(307, "", {"Location": f"{elsewhere.url}/chat/completions"}))
    with pytest.raises(SWRouterError):
        ask(SWRouter([moved.endpoint(api_key_env="OWN_KEY")]), [user("Hi")])
    assert elsewhere.headers == []


def test_no_key_or_message_text_in_reprs_errors_or_logs(ask, scripted, caplog):
    caplog.set_level(logging.DEBUG, logger="swrouter")
    endpoint = scripted(error(401, "Bad key sk-own-secret for: private words")).endpoint(api_key="sk-own-secret")
    router, messages = SWRouter([endpoint]), [user("private words")]
    with pytest.raises(SWRouterError, match=r"Bad key \[key\]") as caught:
        ask(router, messages)
    shown = [repr(endpoint), endpoint.model_dump_json(), repr(router), repr(router.route(messages)), caplog.text]
    assert "authentication" in caplog.text
    assert "private words" not in str(shown)
    assert "own-secret" not in str([*shown, *traceback.format_exception(caught.value)])


@pytest.mark.parametrize(
    "line",
    [
        "api_key: sk-own-secret",
        "api_key_env: sk-own-secret",
        "apikey: sk-own-secret",
        "api_key: sk-own-secret: [",
        "base_url: https://me:sk-own-secret@example.com/v1",
        "base_url: https://example.com/v1?key=sk-own-secret",
    ],
)
def test_a_key_pasted_into_a_pool_file_is_refused_and_not_repeated(tmp_path, line):
    (tmp_path / "pool.yaml").write_text(f"endpoints:\n  - name: a\n    model: m\n    provider: openai\n    {line}\n")
    with pytest.raises(ConfigError) as caught:
        SWRouter.from_config(tmp_path / "pool.yaml")
    assert "own-secret" not in "".join(traceback.format_exception(caught.value))
