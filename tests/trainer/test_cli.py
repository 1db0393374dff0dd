import json

from typer.testing import CliRunner

from swrouter_sdk import SWRouter
from swrouter_trainer import write_rows
from swrouter_trainer.cli import app
from tests.support.chats import assistant
from tests.trainer.data import SUBJECTS, routes, run_command, scored, write_lines, write_pool


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_run_goes_from_logs_to_a_checkpoint_that_a_pool_file_serves(tmp_path, scripted):
    experts = {row.opening: row.task for row in scored()[::2]}
    logs = write_lines(
        tmp_path / "logs.jsonl", [{"messages": [*row.messages, assistant("Yes")]} for row in scored()[::2]]
    )
    server = scripted(lambda body: "Yes" if experts[body["messages"][-1]["content"]] == body["model"] else "Pass")
    pool = write_pool(tmp_path / "pool.yaml", *map(server.endpoint, SUBJECTS), checkpoint=f"{tmp_path}/out/checkpoint")
    options = [logs, "-c", pool, "-o", tmp_path / "out", "--judge", "reference-similarity", "--variant", "full"]
    assert "Estimated new calls for 60 turns" in invoke("run", *options, "--dry-run")
    assert not server.requests
    output = invoke("run", *options)
    assert "full (the whole-conversation router)" in output
    assert json.loads((tmp_path / "out/report.json").read_text())["verdict"] in output
    assert routes(SWRouter.from_config(pool)) == {name: name for name in SUBJECTS}


def test_each_stage_is_a_command(tmp_path):
    lines = [f"{row.opening};{100 * row.scores['coder']};{100 * row.scores['cook']}" for row in scored()[:80]]
    (tmp_path / "scores.csv").write_text("\n".join(["prompt;coder;[red]cook", *lines]))
    rows, out = tmp_path / "rows.jsonl", tmp_path / "out"
    assert "80 rows" in invoke("import", tmp_path / "scores.csv", "--scale", 0, 100, "-o", rows)
    assert "Routing beats" in invoke("fit", rows, "-o", out, "--loss", "kl", "--steps", 20)
    assert "[red]cook  " in invoke("eval", rows, "--checkpoint", out, "-o", out)
    write_rows(scored(models=["guide"]), rows)
    assert "before guide joined" in invoke("fit", rows, "--add-to", out, "-o", out)


def test_a_mistake_is_one_line(tmp_path):
    result = run_command("import", tmp_path / "absent.csv", "-o", tmp_path / "rows.jsonl")
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: Cannot read {tmp_path}/absent.csv: No such file or directory.\n",
    )
