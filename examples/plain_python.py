"""A chat with no framework. Run: python examples/plain_python.py [POOL.yaml]"""

import sys

from swrouter_sdk import SWRouter

QUESTIONS = ["Write a Python function that reverses a string.", "Make it shorter.", "What is the capital of Peru?"]

router = SWRouter.from_config(sys.argv[1] if sys.argv[1:] else None)
messages, previous_model = [], None
for question in QUESTIONS:
    messages.append({"role": "user", "content": question})
    reply = router.chat(messages, previous_model=previous_model)
    messages.append(reply.message)
    previous_model = reply.model
    print(f"> {question}\n[{reply.model}, kept turns {reply.decision.selection.kept}]\n{reply.text}\n")
