# The embedded pool's two toy-sized models, with short answers so that the example runs in minutes on a CPU.
# The prices are made up, in proportion to the models' sizes, to give the report a cost curve.
endpoints:
  - name: smollm2-135m
    provider: local
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    max_concurrency: 1
    input_price: 0.0135
    output_price: 0.0135
    params: {max_tokens: 32}
  - name: smollm2-360m
    provider: local
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_concurrency: 1
    input_price: 0.036
    output_price: 0.036
    params: {max_tokens: 32}
