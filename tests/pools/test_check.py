"""`swrouter pool check`."""

import json

from typer.testing import CliRunner

from swrouter_cli.app import app
from tests.support.scripted import HANG, error
from tests.support.servers import free_port


def check(pool, *options):
    return CliRunner().invoke(app, ["pool", "check", str(pool), *options], catch_exceptions=False)


def entry(name, url, **fields):
    return {"name": name, "model": "smol", "base_url": url, **fields}


def test_it_finds_what_real_servers_can_do(pool_file, llama_server, llama_tool_server):
    pool = pool_file(entry("plain", llama_server.url), entry("tools", llama_tool_server.url))
    result = check(pool, "--json", "--timeout", "120")
    plain, tools = json.loads(result.stdout)
    assert result.exit_code == 0
    assert (plain["reachable"], plain["context_window"], plain["latency_ms"] > 0) == (True, 2048, True)
    assert plain["capabilities"] == {"tools": False, "schemas": True, "images": False}
    assert tools["capabilities"] == {"tools": True, "schemas": True, "images": False}


def test_it_fails_when_the_file_promises_more_than_the_server_gives(pool_file, scripted):
    upstream = scripted("Hello", context_window=2048)
    result = check(pool_file(entry("a", upstream.url, context_window=4096, capabilities={"schemas": True})))
    assert result.exit_code == 1
    header, row, *problems = result.stdout.splitlines()
    assert header.split() == ["endpoint", "reachable", "latency", "context", "tools", "schemas", "images"]
    assert row.split()[:2] + row.split()[-4:] == ["a", "yes", "2,048", "yes", "no", "yes"]
    assert problems == [
        "a: context_window is 4096, more than the server takes. Lower it.",
        "a: capabilities.schemas is true, but the server refuses or drops them.",
    ]


def test_each_fault_is_reported_and_hides_no_other(pool_file, scripted, monkeypatch):
    monkeypatch.setenv("A_KEY", "secret")
    pool = pool_file(
        entry("dead", f"http://127.0.0.1:{free_port()}/v1"),
        entry("slow", scripted(HANG).url),
        entry("locked", scripted(error(401, "secret is wrong")).url, api_key_env="A_KEY"),
        entry("keyless", scripted().url, api_key_env="NOT_SET_ANYWHERE"),
        entry("fine", scripted().url),
    )
    result = check(pool, "--json", "--timeout", "2")
    dead, slow, locked, keyless, fine = (report["problems"] for report in json.loads(result.stdout))
    assert result.exit_code == 1
    assert (dead[0].split(":")[0], slow[0].split(":")[0], fine) == ("connection", "timeout", [])
    assert locked == ["authentication (401): [key] is wrong"]
    assert "export NOT_SET_ANYWHERE" in keyless[0]
