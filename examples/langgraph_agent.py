"""An agent with a tool, whose chats outlive the process in SQLite.

The embedded models cannot call tools, so this needs a pool file. Run it twice:

    pip install langgraph-checkpoint-sqlite
    python examples/langgraph_agent.py POOL.yaml "What is the weather in Paris?"
    python examples/langgraph_agent.py POOL.yaml "And in Oslo?"
"""

import argparse

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

from langchain_swrouter import SWRouterChatModel


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 18 degrees and sunny in {city}."  # A real tool would ask a weather service.


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("pool", help="a pool file with a model that calls tools")
parser.add_argument("question")
parser.add_argument("--thread", default="default", help="the chat to continue")
parser.add_argument("--database", default="chats.sqlite")
args = parser.parse_args()

with SqliteSaver.from_conn_string(args.database) as checkpointer:
    agent = create_agent(SWRouterChatModel.from_config(args.pool), [get_weather], checkpointer=checkpointer)
    config = {"configurable": {"thread_id": args.thread}, "recursion_limit": 12}
    messages = agent.invoke({"messages": [args.question]}, config)["messages"]

route = messages[-1].response_metadata["swrouter"]
print(f"[{route['model']}, kept turns {route['kept']}, {len(messages)} messages stored]\n{messages[-1].text}")
