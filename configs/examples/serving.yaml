# guidellm sends requests to `transformers serve`, one and then two at a time. The server is
# started once, and the sizes suit a small CPU. For a GPU, change the target and raise them.
name: serving
workload:
  kind: command
  name: chat
  # guidellm moves other packages' versions, so the two tools get an environment of their own.
  setup: |
    if [ ! -x .venv-serving/bin/guidellm ]; then
      python -m venv .venv-serving
      .venv-serving/bin/pip install guidellm==0.8.1 "transformers[serving]" requests
    fi
  server:
    command: >
      .venv-serving/bin/transformers serve {model} --device {device} --dtype {dtype}
      --host 127.0.0.1 --port {port}
    timeout: 10m
  # This server refuses `ignore_eos`, so the null takes it out. A reply may then end early.
  command:
    - .venv-serving/bin/guidellm
    - run
    - --disable-console-interactive
    - --backend
    - '{"kind": "openai_http", "target": "http://127.0.0.1:{port}", "model": "{model}",
      "extras": {"body": {"ignore_eos": null, "temperature": 0}}}'
    - --profile=kind=concurrent,streams={streams}
    - --data=kind=synthetic_text,prompt_tokens={prompt_tokens},output_tokens={output_tokens}
    - --constraint=kind=max_requests,count={requests}
    - --output=kind=json,path={output}/report.json
  params:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    dtype: float32
    streams: [1, 2]
    prompt_tokens: 32
    output_tokens: 16
    requests: 20
  results: "{output}/report.json"
  timeout: 1h
targets:
  - local: cpu
