# Three models on one 80 GB GPU. Start them with: swrouter pool up examples/pools/vllm.yaml
endpoints:
  - name: general
    provider: vllm
    model: Qwen/Qwen3-8B
    base_url: http://127.0.0.1:8001/v1
    description: General knowledge, writing, advice and everyday questions.
    examples:
      - Why did the Roman Republic fall?
      - Draft a friendly reminder about an unpaid invoice.
      - What should I see on a weekend in Porto?
    context_window: 16384
    capabilities: {tools: true, images: false}
    launch: {memory: 0.33, tool_parser: hermes, reasoning_parser: qwen3}
  - name: coder
    provider: vllm
    model: Qwen/Qwen2.5-Coder-7B-Instruct
    base_url: http://127.0.0.1:8002/v1
    description: Writing, explaining and debugging code.
    examples:
      - Write a Python function that merges two sorted lists.
      - Why does this loop raise an index error?
      - Add type annotations and tests to this module.
    context_window: 16384
    capabilities: {tools: false, images: false}
    launch: {memory: 0.3}
  - name: maths
    provider: vllm
    model: Qwen/Qwen2.5-Math-7B-Instruct
    base_url: http://127.0.0.1:8003/v1
    description: Arithmetic, algebra and word problems.
    examples:
      - A shop sells 48 pens at 3 dollars each. How much does it take in?
      - Solve 2x + 7 = 19.
      - What is the chance of rolling two sixes?
    context_window: 4096
    capabilities: {tools: false, images: false}
    launch: {memory: 0.27}
