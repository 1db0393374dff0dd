import pytest

from swrouter_sdk import Endpoint, SWRouter
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.pool import load_pool

ENTRY = "endpoints:\n  - name: a\n    model: m\n    base_url: http://127.0.0.1:1/v1\n"


@pytest.fixture
def pool_file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "pool.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "pool.yaml"

    return write


def test_a_pool_file_sets_up_the_router(pool_file):
    router = SWRouter.from_config(pool_file(f"{ENTRY}cost_weight: 0.2\nwindow: {{policy: adjacent, top_k: 2}}"))
    assert (router.endpoints[0].provider, router.cost_weight, router.window.settings.top_k) == ("openai", 0.2, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{ENTRY}    descripton: x", r"endpoints\[0\].descripton: unknown key. Did you mean 'description'"),
        (f"{ENTRY}    capabilities: {{tool: true}}", r"capabilities.tool: unknown key. Did you mean 'tools'"),
        (f"{ENTRY}window: {{Policy: full}}", r"window.Policy: unknown key. Did you mean 'policy'"),
        (f"{ENTRY}colour: red", "colour: unknown key. Use one of: version, endpoints"),
        (f"{ENTRY}    provider: vlm", r"endpoints\[0\].provider: .*'vllm'"),
        (f"{ENTRY}    context_window: lots", r"context_window: .*integer"),
        (f"{ENTRY}    api_key_env: NO_SUCH_KEY", "api_key_env: NO_SUCH_KEY is not set. Run: export NO_SUCH_KEY="),
        (f"{ENTRY}    params: {{n: 3}}", "params: n must be 1"),
        (f"{ENTRY}    name: b", "line 5: the key 'name' is repeated"),
        (ENTRY + ENTRY.removeprefix("endpoints:\n"), "endpoints: 2 have the name 'a'"),
        ("endpoints:\n  - name: a\n    provider: local", r"endpoints\[0\].model: is required"),
        ("endpoints:\n  - {name: a, model: m}", "set base_url, or provider"),
        ("endpoints:\n  - {name: a, model: m, provider: vllm}", "needs base_url"),
        ("endpoints:\n  - {name: a, model: m, base_url: 'localhost:8000'}", "base_url: must be a URL"),
        (f"{ENTRY}version: 2", "version"),
        ("endpoints: []", "at least 1"),
        ("endpoints: [", "line 1"),
        ("", "must be a YAML mapping"),
    ],
)
def test_mistakes_name_the_field_and_the_fix(pool_file, text, cause):
    with pytest.raises(ConfigError, match=cause):
        SWRouter.from_config(pool_file(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(pool_file, encoding):
    text = f"{ENTRY}    description: Café\n"
    assert load_pool(pool_file(text)) == load_pool(pool_file(text.replace("\n", "\r\n"), encoding))


def test_paths_are_relative_to_the_pool_file(pool_file, tmp_path):
    (tmp_path / "trained").mkdir()
    assert load_pool(pool_file(f"{ENTRY}checkpoint: trained")).checkpoint == str(tmp_path / "trained")
    assert load_pool(pool_file(f"{ENTRY}checkpoint: org/name")).checkpoint == "org/name"


def test_a_missing_file_is_a_clear_error(tmp_path):
    with pytest.raises(ConfigError, match="Cannot read the pool file"):
        load_pool(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("settings", "url"),
    [
        ({"provider": "huggingface"}, "https://router.huggingface.co/v1"),
        (
            {"provider": "huggingface", "base_url": "https://x.endpoints.huggingface.cloud/"},
            "https://x.endpoints.huggingface.cloud/v1",
        ),
        ({"provider": "vllm", "base_url": "http://127.0.0.1:8000"}, "http://127.0.0.1:8000/v1"),
        ({"base_url": "http://127.0.0.1:8000/v1/chat/completions"}, "http://127.0.0.1:8000/v1"),
    ],
)
def test_urls_as_users_paste_them(settings, url):
    assert Endpoint(name="a", model="m", **settings).url == url
