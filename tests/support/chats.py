"""Short ways to write conversations."""


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def system(content):
    return {"role": "system", "content": content}


def tool(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def chat(*texts):
    """User and assistant messages by turns."""
    return [(assistant if index % 2 else user)(text) for index, text in enumerate(texts)]


TRIVIA = [
    (
        "How deep is the Mariana Trench?",
        "Its deepest point, the Challenger Deep, lies about 10,935 metres below the surface of the western Pacific.",
    ),
    (
        "Who composed the Four Seasons?",
        "Antonio Vivaldi wrote the four violin concertos around 1720, and published them in Amsterdam in 1725.",
    ),
    (
        "How many players are on a rugby union team?",
        "Each side fields fifteen players, eight forwards and seven backs, with up to eight replacements on the bench.",
    ),
    (
        "Why do leaves change colour in autumn?",
        "Trees break down green chlorophyll as days shorten, which reveals yellow carotenoids and red anthocyanins.",
    ),
    (
        "What does a central bank do?",
        "It sets interest rates, issues the currency, supervises banks and lends to them in a financial crisis.",
    ),
]


def trivia(count=5):
    """Turns on subjects of their own."""
    return [message for index in range(count) for message in chat(*TRIVIA[index % len(TRIVIA)])]
