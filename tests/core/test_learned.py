"""The default window, on the real encoder."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import swrouter_sdk.selector
from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_sdk.conversation import parse
from swrouter_sdk.encoders import load_encoder
from swrouter_sdk.errors import CheckpointError, ConfigError
from swrouter_sdk.testing import fake_endpoint
from tests.support.chats import TRIVIA, assistant, chat, tool, trivia, user
from tests.support.scripted import tool_call

SHIPPED = Path(swrouter_sdk.selector.__file__).with_name("minilm")
QUEUE = chat(
    "Write a thread-safe queue in Go.",
    "type Queue struct { mu sync.Mutex; items []int }\n"
    "func (q *Queue) Push(v int) { q.mu.Lock(); defer q.mu.Unlock() }",
)
NOTICE = (
    "Notice to residents: the lift in block C will be out of service from 3 to 17 March while its cables are "
    "replaced. Anyone who cannot use the stairs should call the caretaker, who will arrange help with shopping. "
    "The car park's north gate stays shut during the works."
)


class Counting:
    def __init__(self):
        self._encoder = load_encoder()
        self.name, self.fingerprint = self._encoder.name, self._encoder.fingerprint
        self.texts = []

    def encode(self, text):
        self.texts.append(text)
        return self._encoder.encode(text)


def full_length_trivia(count):
    """The window is slower to drop a turn of one line, which costs next to nothing."""
    more = " Reference works go into much more detail on this, and I can go through any part of it if that would help."
    return [m for question, answer in TRIVIA[:count] for m in chat(question, answer + more)]


def numbered_trivia(count):
    return [m for n in range(count) for m in chat(f"{TRIVIA[n % 5][0]} ({n})", f"{TRIVIA[n % 5][1]} ({n})")]


@pytest.mark.parametrize(
    "follow_up", ["now commit it", "Make it shorter.", "continue", "why?", "再短一点", "¿y en Rust?"]
)
def test_a_terse_follow_up_keeps_its_subject(window, follow_up):
    turns = window.select([*full_length_trivia(5), *QUEUE, user(follow_up)]).turns
    assert max(turns, key=lambda kept: kept.need).turn == 5
    assert len(turns) <= 3


def test_a_follow_up_reaches_past_thanks(window):
    assert 3 in window.select([*trivia(3), *QUEUE, *chat("thanks!", "You're welcome."), user("add comments")]).kept


def test_a_clean_topic_change_drops_the_history(window):
    selection = window.select([*full_length_trivia(4), *QUEUE, user("What is a good recipe for a vegetable lasagne?")])
    assert selection.kept == []
    assert selection.why(4) == "on another subject"
    assert selection.tokens_saved > 200


@pytest.mark.parametrize("gap", [5, 200])
@pytest.mark.parametrize(
    "standing",
    [
        ("Answer only in French from now on", "D'accord."),
        ("You are a grumpy lighthouse keeper. Stay in character.", "Hmph. Wipe your boots."),
        ("I'm allergic to sesame and my son is vegetarian.", "Thanks for telling me, I'll keep that in mind."),
    ],
)
def test_standing_instructions_and_facts_survive_unrelated_turns(window, standing, gap):
    messages = [*trivia(2), *chat(*standing), *numbered_trivia(gap), user("Suggest a picnic menu for Saturday.")]
    assert window.select(messages).reasons[2] in ("a standing instruction", "a fact about the user")


def test_a_document_under_repeated_edits_is_kept_with_its_latest_version(window):
    messages = [*trivia(2), *chat(f"Summarise this:\n{NOTICE}", "Block C's lift is closed 3-17 March for new cables.")]
    for edit in ["friendlier", "mention the gate", "no exclamation marks", "put the dates first", "more formal"]:
        messages += chat(edit, "From 3 to 17 March the lift in block C and the north gate are closed.")
    assert {2, 7} <= set(window.select([*messages, user("use at most 30 words")]).kept)


@pytest.mark.parametrize("gap", [20, 500])
def test_a_return_to_an_old_subject(window, gap):
    messages = [*trivia(1), *QUEUE, *numbered_trivia(gap), user("Back to the Go queue: add a Pop method.")]
    kept = window.select(messages).kept
    assert 1 in kept
    assert len(kept) <= 5


def test_a_tool_turn_is_found_by_its_result_and_stays_whole(window):
    calls = [tool_call("calendar", {}, "a"), tool_call("orders", {}, "b")]
    turn = [
        user("Anything new today?"),
        assistant(None, tool_calls=calls),
        tool("a", "No meetings."),
        tool("b", "Order 5521, an espresso machine, was shipped by DHL and arrives on Friday."),
        assistant("One update."),
    ]
    sent = window.select([*turn, *trivia(4), user("When does my espresso machine arrive?")]).messages
    assert sent[:5] == turn


def test_parts_give_the_same_decision_as_strings_and_are_forwarded_intact(window):
    plain = [*trivia(3), *QUEUE, user("Explain the locking.")]
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    parts = [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in plain]
    parts[-1]["content"].append(image)
    assert window.select(parts).turns == window.select(plain).turns
    assert window.select(parts).messages[-1] is parts[-1]


@pytest.mark.parametrize("content", ["", [{"type": "image_url", "image_url": {"url": "x"}}], "ይህን አሳጥረው"])
def test_a_question_that_the_encoder_cannot_read_keeps_the_last_turn(window, content):
    assert 3 in window.select([*trivia(3), *QUEUE, user(content)]).kept


def test_two_user_messages_in_a_row_are_one_request(window):
    assert window.select([user(NOTICE), user("What is the capital of Peru?")]).reasons == {0: "not yet answered"}
    assert {0, 1} <= set(window.select([user(NOTICE), *QUEUE, user("shorter")]).kept)


@pytest.mark.parametrize("template", ["{question}\n{filler}", "{filler}\n{question}"])
def test_a_question_at_either_end_of_a_huge_message_counts(window, template):
    question = "In the thread-safe Go queue that you wrote, does Push hold the mutex while it appends items?"
    huge = user(template.format(question=question, filler="and so on, " * 6000))
    selection = window.select([*QUEUE, *trivia(3), huge])
    assert 0 in selection.kept
    assert selection.messages[-1] is huge


def test_a_long_history_embeds_only_new_text_and_selects_the_same_cold_or_warm():
    encoder = Counting()
    warm, history = SimilarityWindow(encoder=encoder), numbered_trivia(500)
    warm.select([*history, user("Tell me about tides.")])
    assert len(encoder.texts) < 200
    encoder.texts.clear()
    messages = [*history, *chat("Tell me about tides.", "The Moon pulls the sea."), user("And tides on Mars?")]
    assert warm.select(messages).turns == SimilarityWindow().select(messages).turns
    assert sorted(encoder.texts) == ["And tides on Mars?", "The Moon pulls the sea."]


def test_our_own_reply_is_embedded_before_the_next_question_and_its_reasoning_never():
    encoder = Counting()
    window = SimilarityWindow(encoder=encoder)
    router = SWRouter([fake_endpoint(reply="<think>Hmm.</think>Lima.")], window=window)
    encoder.texts.clear()
    messages = [user("What is the capital of Peru?")]
    messages.append(router.chat(messages).message)
    window._background.submit(int).result()
    assert encoder.texts == ["What is the capital of Peru?", "Lima."]
    router.route([*messages, user("And Chile?")])
    assert encoder.texts[2:] == ["And Chile?"]


def test_within_one_topic_the_prompt_grows_by_appending(window):
    messages = chat(
        *("How do I make sourdough starter?", "Mix equal weights of flour and water, and feed it daily for a week."),
        *("Which flour is best for it?", "Wholemeal rye gets a starter going fastest; white flour keeps it."),
        *("How do I know that it is ready?", "It doubles within six hours of a feed and smells pleasantly sour."),
        *("Can I keep the starter in the fridge?", "Yes. Feed it weekly, and warm it up the day before you bake."),
        "How much of it goes into one loaf?",
    )
    assert [window.select(messages[:stop]).dropped for stop in (3, 5, 7, 9)] == [[]] * 4


def test_a_drop_that_saves_little_is_not_made_unless_it_has_an_image():
    window = SimilarityWindow(threshold=0.5)
    document = [*chat(f"Summarise this:\n{NOTICE * 4}", "Block C's lift is closed 3-17 March."), user("shorter")]
    question, answer = trivia(1)
    selection = window.select([question, answer, *document])
    assert (selection.kept, selection.why(0)) == ([0, 1], "dropping it would save little")
    parts = [{"type": "text", "text": question["content"]}, {"type": "image_url", "image_url": {"url": "x"}}]
    assert window.select([user(parts), answer, *document]).kept == [1]


def test_a_higher_threshold_sends_fewer_turns():
    messages = [*trivia(5), *QUEUE, user("now commit it")]
    everything, default, few = (set(SimilarityWindow(threshold=t).select(messages).kept) for t in (0, None, 0.9))
    assert set(range(6)) == everything > default >= few == {5}


def test_under_a_budget_the_needed_turn_outlasts_newer_ones():
    messages = [*QUEUE, *trivia(3), user("Back to the Go queue: add a Pop method.")]
    assert SimilarityWindow(threshold=0, max_tokens=130).select(messages).kept == [0]


def test_the_multilingual_encoder_is_one_option_away():
    messages = chat(
        *("Как приготовить борщ?", "Сварите мясной бульон, добавьте свёклу, капусту, картофель и зажарку из лука."),
        *("Кто написал оперу «Аида»?", "Её написал Джузеппе Верди; премьера состоялась в Каире в 1871 году."),
        *("Почему небо голубое?", "Молекулы воздуха рассеивают короткие синие волны сильнее, чем длинные красные."),
        "How long should the beetroot soup simmer?",
    )
    kept = SimilarityWindow(encoder="multilingual").select(messages).kept
    assert 0 in kept
    assert 1 not in kept


def test_weights_with_the_wrong_encoder_are_an_error():
    other = Counting()
    other.fingerprint = "0" * 64
    with pytest.raises(CheckpointError, match="fitted for other encoder"):
        SimilarityWindow(encoder=other, weights=SHIPPED)
    with pytest.raises(ConfigError, match="fit-window"):
        SimilarityWindow(encoder=other)


def test_corrupt_or_newer_weights_are_an_error(tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "weights")
    assert SimilarityWindow(weights=folder).select([*QUEUE, user("shorter")]).kept == [0]
    (folder / "selector.safetensors").write_bytes(b"broken")
    with pytest.raises(CheckpointError, match="does not hold weights"):
        SimilarityWindow(weights=folder)
    (folder / "selector.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(CheckpointError, match="Upgrade swrouter"):
        SimilarityWindow(weights=folder)


def test_preparing_gives_way_to_a_waiting_caller():
    real, seen, entered, release = load_encoder(), [], threading.Event(), threading.Event()

    class Held:
        name, fingerprint = real.name, real.fingerprint

        def encode(self, text):
            seen.append(text)
            if text == "held":
                entered.set()
                release.wait(30)
            return real.encode(text)

    window = SimilarityWindow(encoder=Held())

    def prepare(reply):
        window.prepare(parse([user("Hi")]), assistant(reply))
        window._background.submit(int).result()

    with ThreadPoolExecutor() as threads:
        threads.submit(window.embed, "held")
        entered.wait(30)
        prepare("while busy")
        release.set()
    prepare("while idle")
    assert ("while busy" in seen, "while idle" in seen) == (False, True)
