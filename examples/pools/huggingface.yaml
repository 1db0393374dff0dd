# Hosted models, through Hugging Face's Inference Providers. First run: export HF_TOKEN=... (or: hf auth login)
endpoints:
  - name: general
    provider: huggingface
    model: meta-llama/Llama-3.3-70B-Instruct
    description: General knowledge, writing, advice and everyday questions.
    examples:
      - Who built Machu Picchu, and why?
      - Rewrite this paragraph so that it sounds less formal.
      - How do I keep basil alive indoors?
    capabilities: {images: false}
  - name: coder
    provider: huggingface
    model: Qwen/Qwen3-Coder-30B-A3B-Instruct
    description: Programming, debugging and code review.
    examples:
      - Write a TypeScript function that groups objects by a key.
      - Why is this SQL query slow?
      - Fix the race condition in this Go code.
    capabilities: {images: false}
  - name: vision
    provider: huggingface
    model: Qwen/Qwen2.5-VL-72B-Instruct
    description: Questions about a photo, a screenshot or a chart.
    capabilities: {images: true}
  # A dedicated Inference Endpoint takes its own URL:
  # - name: tuned
  #   provider: huggingface
  #   model: your-account/your-model
  #   base_url: https://your-endpoint.endpoints.huggingface.cloud/v1
