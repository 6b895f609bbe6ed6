# The guardrail class, from the package spanwatch-client[litellm]. SPANWATCH_ADDRESS is
# spanwatch's gRPC listener. A request picks a guardrail by name; default_on: true applies one to all.
model_list:
  - model_name: gpt
    litellm_params: { model: openai/gpt-4o-mini }
  - model_name: claude
    litellm_params: { model: anthropic/claude-haiku-4-5 }

guardrails:
  - guardrail_name: observe
    litellm_params:
      guardrail: spanwatch.litellm.Spanwatch
      # With pre_call, the prompt is encoded while the LLM thinks.
      mode: [pre_call, post_call]
      api_base: os.environ/SPANWATCH_ADDRESS
  - guardrail_name: annotate
    litellm_params:
      guardrail: spanwatch.litellm.Spanwatch
      mode: [pre_call, post_call]
      api_base: os.environ/SPANWATCH_ADDRESS
      route: annotate
  - guardrail_name: enforce
    litellm_params:
      guardrail: spanwatch.litellm.Spanwatch
      mode: [pre_call, post_call]
      api_base: os.environ/SPANWATCH_ADDRESS
      route: enforce
