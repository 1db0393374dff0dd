"""How a turn's time grows with the history, warm and on a new replica."""

from statistics import median

from benchmarks.speed.inputs import Chats, asking, heading, milliseconds, new_router, row

LONG = 2000
ROUNDS = 100


def report(cases):
    heading("Language", "Warm, 20 turns", "Warm, 2,000", "First call, 2,000", "Embedding all", "Same selection")
    for language in ("English", "Chinese"):
        chats, router = Chats(cases, language), new_router()
        histories = chats.history(20), chats.history(LONG)
        # A chat that grew to this length has had each turn embedded on the way.
        everything = milliseconds(router.window.embed.map, [message["content"] for message in histories[1]])
        questions = zip(chats.questions(ROUNDS), chats.questions(ROUNDS), strict=True)
        times = [
            [milliseconds(router.route, asking(*each)) for each in zip(histories, pair, strict=True)]
            for pair in questions
        ]
        short, long = map(median, zip(*times, strict=True))
        firsts = [asking(histories[1], question) for question in chats.questions(5)]
        cold = [new_router().route(messages) for messages in firsts]
        same = [each.selection.turns for each in cold] == [router.route(chat).selection.turns for chat in firsts]
        first = 1000 * median(decision.seconds for decision in cold)
        cells = (
            f"{long:.2f} ms ({long / short:.1f}×)",
            f"{first:.0f} ms",
            f"{everything:.0f} ms ({everything / first:.0f}×)",
        )
        row(language, f"{short:.2f} ms", *cells, "yes" if same else "NO")
