openapi: 3.1.0
info:
  title: spanwatch
  version: v1
  description: >-
    Finds the spans of an LLM's answer that its prompt does not support. The fields are those of
    the gRPC service, whose verifier.proto documents each in full.
  license: { name: Apache-2.0, identifier: Apache-2.0 }
servers:
  - url: http://127.0.0.1:9090
# The token is needed if the server has a token_file.
security: [{}, { bearer: [] }, { apiKey: [] }]

paths:
  /v1/check:
    post:
      operationId: check
      summary: Checks a whole answer.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/CheckRequest" }
            example: { context: [It opened in 1931.], answer: It opened in 1947. }
      responses:
        "200":
          description: Every span, all settled.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Report" }
        default: { $ref: "#/components/responses/Error" }

  /v1/feedback:
    post:
      operationId: feedback
      summary: Labels an answer that this server has captured.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [request_id, judgement]
              additionalProperties: false
              properties:
                request_id: { type: string }
                judgement: { type: string, enum: [clean, wrong] }
                spans:
                  type: array
                  description: What is wrong, in code points. Without any, a wrong answer waits for a reviewer.
                  items:
                    type: object
                    required: [start, end]
                    properties: { start: { type: integer }, end: { type: integer } }
                answer: { type: string, description: Needed only if the request had several answers. }
            example: { request_id: order-17, judgement: wrong }
      responses:
        "204": { description: The label is on disk. }
        default: { $ref: "#/components/responses/Error" }

  /v1/lettucedetect/spans:
    post:
      operationId: lettuceSpans
      summary: The same spans, as LettuceDetect's web API gives them.
      requestBody: { $ref: "#/components/requestBodies/Lettuce" }
      responses:
        "200":
          description: Offsets count code points.
          content:
            application/json:
              schema:
                type: object
                required: [predictions, coverage, reason]
                properties:
                  coverage: { $ref: "#/components/schemas/Coverage" }
                  reason: { type: string }
                  predictions:
                    type: array
                    items:
                      type: object
                      required: [start, end, text, hallucination_score]
                      properties:
                        start: { type: integer }
                        end: { type: integer }
                        text: { type: string }
                        hallucination_score: { type: number }
        default: { $ref: "#/components/responses/Error" }

  /v1/lettucedetect/token:
    post:
      operationId: lettuceTokens
      summary: Each token's probability, as LettuceDetect's web API gives it.
      requestBody: { $ref: "#/components/requestBodies/Lettuce" }
      responses:
        "200":
          description: The answer's tokens, in order, each with the space before it.
          content:
            application/json:
              schema:
                type: object
                required: [predictions, coverage, reason]
                properties:
                  coverage: { $ref: "#/components/schemas/Coverage" }
                  reason: { type: string }
                  predictions:
                    type: array
                    items:
                      type: object
                      required: [token, hallucination_score]
                      properties:
                        token: { type: string }
                        hallucination_score: { type: number }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    bearer: { type: http, scheme: bearer }
    apiKey: { type: apiKey, in: header, name: x-api-key }

  requestBodies:
    Lettuce:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [contexts, question, answer]
            properties:
              contexts: { type: array, items: { type: string } }
              question: { type: string }
              answer: { type: string }
          example: { contexts: [It opened in 1931.], question: "When?", answer: It opened in 1947. }

  responses:
    Error:
      description: >-
        400 INVALID_ARGUMENT or FAILED_PRECONDITION, 401 UNAUTHENTICATED, 404 NOT_FOUND, 413 OUT_OF_RANGE,
        429 RESOURCE_EXHAUSTED, 500 INTERNAL, 503 UNAVAILABLE or 504 DEADLINE_EXCEEDED.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [code, message]
                properties:
                  code: { type: string, description: The name of the gRPC status. }
                  message: { type: string, description: The cause. }

  schemas:
    CheckRequest:
      type: object
      required: [answer]
      additionalProperties: false
      properties:
        prompt: { type: string, description: What the LLM was asked. }
        context:
          type: array
          items: { type: string }
          description: Passages and tool results that the LLM was given.
        answer: { type: string, description: The text to check. }
        model: { type: string, description: The name of a loaded model. }
        threshold: { type: number, minimum: 0, maximum: 1, description: By default the model's own. }
        language: { type: string, description: A tag such as de or pt-BR. }
        request_id: { type: string, description: Repeated in the report and the log. }
        token_scores: { type: boolean, description: Fills the report's tokens. }
        evidence: { type: boolean, description: Fills each span's evidence. }
        cache_salt: { type: string, description: Prompts share the cache only with those of the same salt. }

    Report:
      type: object
      required: [spans, received_bytes, scored_bytes, settled_bytes, done, risk, coverage, reason,
                 closed_book, model, model_digest, request_id, tokens, threshold, block_threshold]
      properties:
        spans: { type: array, items: { $ref: "#/components/schemas/Span" } }
        received_bytes: { type: integer }
        scored_bytes: { type: integer }
        settled_bytes: { type: integer }
        done: { type: boolean }
        risk: { type: number, description: The highest score in the answer. }
        coverage: { $ref: "#/components/schemas/Coverage" }
        reason: { type: string, description: Why the coverage is not full. }
        closed_book: { type: boolean, description: There was nothing to check against. }
        model: { type: string }
        model_digest: { type: string }
        request_id: { type: string }
        tokens: { type: array, items: { $ref: "#/components/schemas/Token" } }
        threshold: { type: number, description: The one that the spans passed. }
        block_threshold: { type: number, description: The score above which the model suggests blocking. }

    Coverage:
      type: string
      enum: [COVERAGE_FULL, COVERAGE_PARTIAL, COVERAGE_NONE]
      description: Below full, a lack of spans does not mean clean.

    Offsets:
      type: object
      description: In code points, and in UTF-8 bytes. Ends are exclusive.
      required: [start, end, start_byte, end_byte, settled]
      properties:
        start: { type: integer }
        end: { type: integer }
        start_byte: { type: integer }
        end_byte: { type: integer }
        settled: { type: boolean }

    Span:
      allOf:
        - $ref: "#/components/schemas/Offsets"
        - type: object
          required: [text, score]
          properties:
            text: { type: string }
            score: { type: number }
            kind:
              type: string
              enum: [SPAN_KIND_CONTRADICTED, SPAN_KIND_UNSUPPORTED]
              description: Absent if the model does not tell kinds apart.
            evidence: { $ref: "#/components/schemas/Evidence" }

    Evidence:
      type: object
      description: About a sentence of the request that bears on a span. Offsets count within its entry.
      required: [context, start, end, start_byte, end_byte, text]
      properties:
        context: { type: [integer, "null"], description: The index of the entry. Null means the prompt. }
        start: { type: integer }
        end: { type: integer }
        start_byte: { type: integer }
        end_byte: { type: integer }
        text: { type: string }

    Token:
      allOf:
        - $ref: "#/components/schemas/Offsets"
        - type: object
          required: [id, probability]
          properties:
            id: { type: integer }
            probability: { type: number }
