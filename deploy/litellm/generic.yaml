# LiteLLM's own Generic Guardrail API, which needs no code. SPANWATCH_URL is spanwatch's HTTP
# listener. A request picks a guardrail by name; default_on: true applies one to all.
model_list:
  - model_name: gpt
    litellm_params: { model: openai/gpt-4o-mini }
  - model_name: claude
    litellm_params: { model: anthropic/claude-haiku-4-5 }

guardrails:
  - guardrail_name: observe
    litellm_params:
      guardrail: generic_guardrail_api
      # The prompt comes only before the call.
      mode: [pre_call, post_call]
      api_base: os.environ/SPANWATCH_URL
      fail_on_error: false
      timeout: 1
  - guardrail_name: enforce
    litellm_params:
      guardrail: generic_guardrail_api
      mode: [pre_call, post_call]
      api_base: os.environ/SPANWATCH_URL
      fail_on_error: false
      # Longer than the route's deadline_ms.
      timeout: 30
      # Otherwise text reaches the client before it is checked.
      streaming_buffer_until_moderated: true
      additional_provider_specific_params: { route: enforce }
