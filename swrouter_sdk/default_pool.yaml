# Two toy-sized models that run in process on a CPU, with no key.
endpoints:
  - name: smollm2-135m
    provider: local
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    description: Small talk and simple questions about places, food, animals and everyday life.
    examples:
      - Hello, how are you today?
      - Which is the longest river in Africa?
      - What can I cook with rice and eggs?
    context_window: 8192
    capabilities: {tools: false}
    params: {max_tokens: 256}
  - name: smollm2-360m
    provider: local
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    description: Programming, mathematics and step-by-step reasoning.
    examples:
      - Write a JavaScript function that removes duplicates from an array.
      - Why does this code raise an index error?
      - A train covers 180 km in 2 hours. How fast is it going?
    context_window: 8192
    capabilities: {tools: false}
    params: {max_tokens: 256}
