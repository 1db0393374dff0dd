"""A web chatbot that shows each decision beside its answer.

pip install gradio
python examples/chatbot.py [POOL.yaml] [--port 7860]
"""

import argparse
from collections.abc import AsyncIterator
from contextlib import aclosing
from html import escape
from textwrap import shorten

import gradio as gr
from markdown_it import MarkdownIt
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from swrouter_sdk import Chunk, SWRouter, SWRouterError

CSS = """
#page { display: flex; flex-direction: column-reverse; max-height: calc(100vh - 210px); overflow-y: auto !important }
.turn { display: grid; grid-template-columns: 3fr 2fr; gap: 24px; padding: 14px 0; border-bottom: 1px solid #8884 }
.turn > * { min-width: 0 }
.turn h4 { margin: 0 0 6px; white-space: pre-wrap }
.turn pre { overflow-x: auto; padding: 8px 12px; border-radius: 8px; background: #8881 }
.turn aside { padding: 10px 14px; border-radius: 8px; background: #8881; font-size: 13px; align-self: start }
.turn aside p { margin: 0 0 3px }
.turn meter { width: 80px; margin-right: 6px }
.turn .turns { max-height: 150px; overflow-y: auto; margin: 6px 0 }
.turn .dropped { opacity: .6 }
.turn .error { color: #d33 }
"""
# A reply may not bring its own HTML, nor an image, which would make the browser call any host.
markdown = MarkdownIt("js-default").disable("image").render


def explain(chunk: Chunk) -> str:
    decision, selection = chunk.decision, chunk.decision.selection
    lines = [f"<p><b>{escape(chunk.model)}</b> · {escape(decision.reason)} · {decision.seconds * 1000:.0f} ms</p>"]
    lines += [f'<p class="error">{escape(attempt.model)} failed: {attempt.kind}</p>' for attempt in chunk.attempts]
    for name, score in decision.scores.items():
        lines.append(f'<p><meter value="{score}"></meter>{score:.2f} {escape(name)}</p>')
    lines.append('<div class="turns">')
    for turn, question in enumerate(selection.conversation.questions[:-1]):
        fate = "kept" if turn in selection.kept else "dropped"
        why = escape(f"“{shorten(question, 36, placeholder='…')}”: {selection.why(turn)}")
        lines.append(f'<p class="{fate}"><b>Turn {turn} {fate}</b> {why}</p>')
    lines.append(f"</div><p>About {selection.tokens:,} tokens sent, <b>{selection.tokens_saved:,} saved</b></p>")
    return "".join(lines)


def row(question: str, answer: str, aside: str) -> str:
    return f'<div class="turn"><div><h4>{escape(question)}</h4>{markdown(answer)}</div><aside>{aside}</aside></div>'


def build(router: SWRouter) -> gr.Blocks:
    async def answer(question: str, chat: dict) -> AsyncIterator[tuple[str, str]]:
        if not question.strip():
            yield gr.skip()
            return
        messages = [*chat["messages"], {"role": "user", "content": question}]
        text = aside = ""
        yield "", chat["page"] + row(question, "…", aside)
        try:
            async with aclosing(router.astream(messages, previous_model=chat["model"])) as chunks:
                async for chunk in chunks:
                    text, aside = text + chunk.text, aside or explain(chunk)
                    yield gr.skip(), chat["page"] + row(question, text, aside)
            chat.update(messages=[*messages, chunk.reply.message], model=chunk.model)
        except SWRouterError as error:
            aside += f'<p class="error">Left out of the history. {escape(str(error))}</p>'
        chat["page"] += row(question, text, aside)
        yield gr.skip(), chat["page"]

    with gr.Blocks(title="SWRouter", fill_width=True, analytics_enabled=False) as app:
        chat = gr.State({"messages": [], "model": None, "page": ""})  # Each browser tab gets its own copy.
        gr.Markdown("## SWRouter\nAsk something, follow up, change the subject, then go back to the first one.")
        page = gr.HTML(elem_id="page", padding=False)
        box = gr.Textbox(placeholder="Ask anything", show_label=False, submit_btn=True, autofocus=True)
        box.submit(answer, [box, chat], [box, page], show_progress="hidden", concurrency_limit=8)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pool", nargs="?", help="a pool file; the default is the embedded SmolLM2 pool")
    parser.add_argument("--port", type=int)
    args = parser.parse_args()
    build(SWRouter.from_config(args.pool)).launch(
        server_name="127.0.0.1",
        server_port=args.port,
        share=False,
        # Another site's page could reach a loopback server by pointing its own name at it.
        app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])]},
        theme=gr.themes.Soft(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=CSS,
        footer_links=[],
    )
