# The paper's seven models, each about 16 GB of weights, on as many GPUs as they need.
# Start them with: swrouter pool up examples/pools/paper.yaml
# The names are those of the checkpoint, which matches models by name.
checkpoint: ../checkpoints/paper-pool
endpoints:
  - name: mistralai/Mistral-7B-v0.1
    provider: vllm
    model: mistralai/Mistral-7B-v0.1
    base_url: http://127.0.0.1:8001/v1
    context_window: 4096
    capabilities: &text_only {tools: false, images: false}
    # A base model has no chat template, and does not stop at the end of its answer.
    params: &base_params {max_tokens: 512, stop: ["\nUser:"]}
    launch: &base_launch
      args:
        - --chat-template
        - "{{ bos_token }}{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant:"
  - name: meta-math/MetaMath-Mistral-7B
    provider: vllm
    model: meta-math/MetaMath-Mistral-7B
    base_url: http://127.0.0.1:8002/v1
    context_window: 4096
    capabilities: *text_only
    params: *base_params
    launch: *base_launch
  - name: itpossible/Chinese-Mistral-7B-v0.1
    provider: vllm
    model: itpossible/Chinese-Mistral-7B-v0.1
    base_url: http://127.0.0.1:8003/v1
    context_window: 4096
    capabilities: *text_only
    params: *base_params
    launch: *base_launch
  - name: HuggingFaceH4/zephyr-7b-beta
    provider: vllm
    model: HuggingFaceH4/zephyr-7b-beta
    base_url: http://127.0.0.1:8004/v1
    context_window: 4096
    capabilities: *text_only
  - name: cognitivecomputations/dolphin-2.6-mistral-7b
    provider: vllm
    model: cognitivecomputations/dolphin-2.6-mistral-7b
    base_url: http://127.0.0.1:8005/v1
    context_window: 4096
    capabilities: *text_only
  - name: meta-llama/Meta-Llama-3-8B
    provider: vllm
    model: meta-llama/Meta-Llama-3-8B
    base_url: http://127.0.0.1:8006/v1
    context_window: 4096
    capabilities: *text_only
    params: *base_params
    launch: *base_launch
  - name: cognitivecomputations/dolphin-2.9-llama3-8b
    provider: vllm
    model: cognitivecomputations/dolphin-2.9-llama3-8b
    base_url: http://127.0.0.1:8007/v1
    context_window: 4096
    capabilities: *text_only
