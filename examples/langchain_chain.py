"""A LangChain chain with history. Run: python examples/langchain_chain.py [POOL.yaml]"""

import sys

from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder

from langchain_swrouter import SWRouterChatModel

QUESTIONS = ["Write a Python function that reverses a string.", "Make it shorter.", "What is the capital of Peru?"]

prompt = ChatPromptTemplate([("system", "Answer briefly."), MessagesPlaceholder("history"), ("human", "{question}")])
chain = prompt | SWRouterChatModel.from_config(sys.argv[1] if sys.argv[1:] else None)
history = []
for question in QUESTIONS:
    reply = chain.invoke({"history": history, "question": question})
    history += [HumanMessage(question), reply]
    route = reply.response_metadata["swrouter"]
    print(f"> {question}\n[{route['model']}, kept turns {route['kept']}]\n{reply.text}\n")
