# Replies to completions and chat.
anchors:
  - &heading
    id: {type: string}
    created: {type: integer}
    model: {type: string}
    adapter_versions: {type: array, items: {type: string}, description: The NAME@VERSION of each adapter that ran.}
  - &ending
    index: {type: integer}
    finish_reason: {type: [string, "null"], enum: [stop, length, tool_calls, null]}
    stop_reason: {type: [string, integer, "null"], description: The stop string or stop token.}
  - &ids
    token_ids: {type: array, items: {type: integer}, description: With return_token_ids.}
  - &prompt
    prompt_token_ids: {type: array, items: {type: integer}, description: With return_token_ids; only in a stream's first chunk.}
    prompt_logprobs:
      type: array
      description: For each of the prompt's tokens but the first, that token and its alternatives, by id.
      items:
        type: [object, "null"]
        additionalProperties: {always: {logprob: {type: number}, rank: {type: integer}, decoded_token: {type: string}}}
  - &scored
    token: {type: string}
    logprob: {type: number, maximum: 0}
    bytes: {type: array, items: {type: integer}}
  - &thought
    reasoning: {type: [string, "null"], description: What the model thought before it answered.}
    reasoning_content: {type: [string, "null"], description: The same.}
  - &scores {anyOf: [{is: ChatLogprobs}, {type: "null"}]}

schemas:
  TokenUsage:
    always:
      prompt_tokens: {type: integer}
      completion_tokens: {type: integer}
      total_tokens: {type: integer}
      prompt_tokens_details: {always: {cached_tokens: {type: integer}}}
  CompletionLogprobs:
    description: With echo, the first token has null for its scores.
    always:
      tokens: {type: array, items: {type: string}}
      token_logprobs: {type: array, items: {type: [number, "null"], maximum: 0}}
      top_logprobs: {type: array, items: {type: [object, "null"], additionalProperties: {type: number}}}
      text_offset: {type: array, items: {type: integer}}
  Completion:
    always:
      - *heading
      - object: {const: text_completion}
        choices:
          type: array
          items:
            always:
              - *ending
              - {text: {type: string}, logprobs: {anyOf: [{is: CompletionLogprobs}, {type: "null"}]}}
            maybe: [*ids, *prompt]
    maybe: {usage: {is: TokenUsage}}
  ChatLogprobs:
    always:
      content:
        type: array
        items:
          always: [*scored, {top_logprobs: {type: array, items: {always: *scored}}}]
  ChatCompletion:
    always:
      - *heading
      - object: {const: chat.completion}
        usage: {is: TokenUsage}
        choices:
          type: array
          items:
            always:
              - *ending
              - logprobs: *scores
                message:
                  always: {role: {const: assistant}, content: {type: [string, "null"]}}
                  maybe:
                    - *thought
                    - tool_calls:
                        type: array
                        items:
                          always:
                            id: {type: string}
                            type: {const: function}
                            function: {always: {name: {type: string}, arguments: {type: string}}}
            maybe: *ids
    maybe: *prompt
  ChatChunk:
    always:
      - *heading
      - object: {const: chat.completion.chunk}
        choices:
          type: array
          items:
            always:
              - *ending
              - logprobs: *scores
                delta:
                  maybe:
                    - *thought
                    - role: {const: assistant}
                      content: {type: [string, "null"]}
                      tool_calls:
                        type: array
                        description: A call's first delta has its id and name, and later ones add to its arguments.
                        items:
                          always:
                            index: {type: integer}
                            function: {always: {arguments: {type: string}}, maybe: {name: {type: string}}}
                          maybe: {id: {type: string}, type: {const: function}}
            maybe: *ids
    maybe: [*prompt, {usage: {is: TokenUsage}}]
