"""`swrouter pool check`: what each endpoint does when it is really called."""

import contextlib
import json
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field

from swrouter_cli import terminal
from swrouter_sdk import Endpoint, SWRouterError, verify
from swrouter_sdk.endpoint import Feature
from swrouter_sdk.failures import EndpointFailure
from swrouter_sdk.member import Member

_PINGS = 3
_REFUSALS = ("unsupported", "invalid", "template", "server")
# No model answers a greeting with this unless the server makes it.
_PROBE_SCHEMA = {
    "type": "object",
    "properties": {"zq": {"type": "boolean"}},
    "required": ["zq"],
    "additionalProperties": False,
}


@dataclass
class Report:
    name: str
    reachable: bool = False
    latency_ms: float | None = None
    context_window: int | None = None
    capabilities: dict[Feature, bool | None] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def check_pool(pool: Sequence[Endpoint], *, timeout: float, as_json: bool) -> bool:
    """Print a report. True if every endpoint works as the pool file says."""
    with ThreadPoolExecutor(len(pool)) as threads:
        reports = list(threads.map(_check, [endpoint.model_copy(update={"timeout": timeout}) for endpoint in pool]))
    if as_json:
        print(json.dumps([asdict(report) for report in reports], indent=2))
    else:
        _show(reports)
    return not any(report.problems for report in reports)


def _check(endpoint: Endpoint) -> Report:
    report = Report(endpoint.name)
    try:
        member = Member(endpoint)
        with contextlib.closing(member.connect()):
            verify.ping(member)  # Not timed: it connects, or loads the model.
            report.reachable = True
            report.latency_ms = round(statistics.median(_timed_ping(member) for _ in range(_PINGS)), 1)
            member.discover()
            report.context_window = member.context_window
            report.capabilities = {feature: _can(member, feature) for feature in member.can}
    except EndpointFailure as failure:
        report.problems.append(f"{failure.kind}{f' ({failure.status})' if failure.status else ''}: {failure.detail}")
    except SWRouterError as error:
        report.problems.append(str(error))
    if report.context_window and (endpoint.context_window or 0) > report.context_window:
        report.problems.append(f"context_window is {endpoint.context_window}, more than the server takes. Lower it.")
    for feature, works in report.capabilities.items():
        if works is False and getattr(endpoint.capabilities, feature):
            report.problems.append(f"capabilities.{feature} is true, but the server refuses or drops them.")
    return report


def _timed_ping(member: Member) -> float:
    began = time.perf_counter()
    verify.ping(member)
    return (time.perf_counter() - began) * 1000


def _can(member: Member, feature: Feature) -> bool | None:
    """None if the server's answers do not show."""
    if member.can[feature] is False:
        return False
    try:
        if feature == "schemas":
            return _follows_schema(member)
        return verify.reads(member, feature) if verify.ping(member) else None
    except EndpointFailure as failure:
        return False if failure.kind in _REFUSALS else None


def _follows_schema(member: Member) -> bool | None:
    response_format = {"type": "json_schema", "json_schema": {"name": "probe", "strict": True, "schema": _PROBE_SCHEMA}}
    messages = [{"role": "user", "content": "Hi"}]
    body = {"model": member.endpoint.model, "messages": messages, "max_tokens": 16, "stream": False}
    text = "".join(delta.text for delta in member.connect().generate(body | {"response_format": response_format}))
    # A model that reasons first may have had no room to begin its answer.
    return "".join(text.split()).startswith('{"zq"') if text.strip() and "<think>" not in text else None


def _show(reports: Sequence[Report]) -> None:
    words = {True: "yes", False: "no", None: "?"}
    features: tuple[Feature, ...] = ("tools", "schemas", "images")
    rows = [["endpoint", "reachable", "latency", "context", *features]]
    for report in reports:
        latency = "?" if report.latency_ms is None else f"{report.latency_ms:,.0f} ms"
        context = f"{report.context_window:,}" if report.context_window else "?"
        can = [words[report.capabilities.get(feature)] for feature in features]
        rows.append([report.name, words[report.reachable], latency, context, *can])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        terminal.show("  ".join(map(str.ljust, row, widths)).rstrip(), style="bold" if row is rows[0] else None)
    for report in reports:
        for problem in report.problems:
            terminal.show(f"{report.name}: {problem}", style="red")
