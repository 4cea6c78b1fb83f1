# Requests for completions, chat and the tokenizer.
anchors:
  - &model
    model:
      type: string
      maxLength: 1024
      description: The base's name, which is the default, or an adapter as NAME, NAME@VERSION or BASE:NAME.
    adapters:
      type: array
      maxItems: 32
      description: With the base as the model, adapters whose changes are added up.
      items:
        always: {name: {type: string}}
        maybe: {strength: {type: number, minimum: -100, maximum: 100, default: 1}}
  - &sampling
    n: {type: integer, minimum: 1, maximum: 128, default: 1}
    best_of: {type: integer, minimum: 1, description: "1, or equal to n."}
    max_tokens: {type: integer, minimum: 0}
    max_completion_tokens: {type: integer, minimum: 0, description: Wins over max_tokens.}
    min_tokens: {type: integer, minimum: 0}
    seed: {type: integer, format: int64}
    temperature: {type: number, minimum: 0, maximum: 100}
    top_p: {type: number, exclusiveMinimum: 0, maximum: 1}
    top_k: {type: integer, minimum: -1, format: int32}
    min_p: {type: number, minimum: 0, maximum: 1}
    presence_penalty: {type: number, minimum: -2, maximum: 2}
    frequency_penalty: {type: number, minimum: -2, maximum: 2}
    repetition_penalty: {type: number, minimum: 0.01, maximum: 100}
    logit_bias:
      type: object
      maxProperties: 1024
      propertyNames: {pattern: "^[0-9]+$"}
      additionalProperties: {type: number, minimum: -100, maximum: 100}
    allowed_token_ids: {type: array, minItems: 1, maxItems: 1024, items: {type: integer, minimum: 0}}
    bad_words: {type: array, items: {type: string, minLength: 1, maxLength: 1024}}
    logprobs_mode: {type: string, enum: [raw_logprobs, processed_logprobs], description: Before or after the sampling settings.}
    prompt_logprobs: {type: integer, minimum: 0, maximum: 20, description: Not with stream.}
    stop:
      anyOf:
        - {type: string, minLength: 1, maxLength: 1024}
        - {type: array, maxItems: 64, items: {type: string, minLength: 1, maxLength: 1024}}
    stop_token_ids: {type: array, maxItems: 256, items: {type: integer, minimum: 0}}
    include_stop_str_in_output: {type: boolean, default: false}
    ignore_eos: {type: boolean, default: false}
    skip_special_tokens: {type: boolean, default: true}
    add_special_tokens: {type: boolean, description: "True by default for a prompt, and false for messages."}
    truncate_prompt_tokens: {type: integer, minimum: -1, description: -1 leaves room for max_tokens.}
    truncation_side: {type: string, enum: [left, right]}
  - &delivery
    stream: {type: boolean, default: false}
    stream_options:
      maybe: {include_usage: {type: boolean}, continuous_usage_stats: {type: boolean}}
    return_token_ids: {type: boolean, default: false}
    return_tokens_as_token_ids: {type: boolean, default: false}
    priority: {type: integer, format: int32, default: 0, description: Lower goes first.}
    deadline_ms: {type: integer, minimum: 1, format: int32, description: The request fails with 504 after this long.}
    cache_salt: {type: string, maxLength: 1024, description: Only requests with the same one share cached prefixes.}
    request_id: {type: string, maxLength: 1024}
    user: {type: string, maxLength: 1024, description: Keeps a person on one side of a canary.}
    safety_identifier: &label {type: string, maxLength: 1024, description: A label; it changes nothing.}
    prompt_cache_key: *label
    prompt_cache_retention: *label
    verbosity: *label
    metadata: {type: object, description: Labels; they change nothing.}
    store: {type: boolean, description: Nothing is stored.}
  - &schema {anyOf: [{type: object}, {type: string}], description: "A JSON schema, or a string that holds one."}
  - &choices {type: array, minItems: 1, items: {type: string}}
  - &structure
    response_format:
      always:
        type: {type: string, enum: [text, json_object, json_schema]}
      maybe:
        json_schema:
          maybe: {name: {type: string}, description: {type: string}, schema: *schema, strict: {type: boolean}}
    structured_outputs:
      description: A request has at most one constraint, in any of its spellings.
      maybe:
        json: *schema
        json_object: {type: boolean}
        regex: {type: string, minLength: 1}
        choice: *choices
        grammar: {type: string, minLength: 1, description: EBNF.}
        disable_any_whitespace: {type: boolean}
    guided_json: *schema
    guided_regex: {type: string, minLength: 1}
    guided_choice: *choices
    guided_grammar: {type: string, minLength: 1}
  - &messages {type: array, minItems: 1, items: {is: Message}}
  - &template
    tools: {type: array, maxItems: 512, items: {is: Tool}}
    chat_template_kwargs: {type: object}
    documents: {type: array, items: {type: object}}
    add_generation_prompt: {type: boolean}
    continue_final_message: {type: boolean, default: false}
    reasoning_effort: {type: string, enum: [none, minimal, low, medium, high, xhigh, max]}
  - &tokens {type: array, items: {type: integer, minimum: 0}}

schemas:
  Message:
    always:
      role:
        anyOf:
          - {type: string, enum: [system, developer, user, assistant, tool]}
          - {type: string, description: A role that the chat template names.}
    maybe:
      content:
        anyOf:
          - {type: string}
          - type: array
            items:
              always: {type: {type: string, enum: [text, input_text, output_text, refusal, thinking, image_url]}}
              maybe:
                text: {type: string}
                refusal: {type: string}
                thinking: {type: string}
                image_url: {anyOf: [{type: string}, {always: {url: {type: string}}}], description: A data URL or an address on an allowed host.}
      reasoning: {type: string, description: What the assistant thought. Also read as reasoning_content.}
      name: {type: string}
      tool_call_id: {type: string}
      tool_calls:
        type: array
        items:
          always:
            function:
              always: {name: {type: string}}
              maybe: {arguments: {anyOf: [{type: string}, {type: object}]}}
          maybe: {id: {type: string}, type: {const: function}}
  Tool:
    always:
      function:
        always: {name: {type: string, pattern: "^[A-Za-z0-9_.:/-]{1,128}$"}}
        maybe: {description: {type: string}, parameters: {type: object}, strict: {type: boolean}}
    maybe: {type: {const: function}}
  NamedTool:
    always: {type: {const: function}, function: {always: {name: {type: string}}}}
  CompletionRequest:
    always:
      prompt:
        anyOf:
          - {type: string}
          - *tokens
          - {type: array, items: {type: string}}
          - {type: array, items: *tokens}
    maybe:
      - *model
      - echo: {type: boolean, default: false}
        logprobs: {type: integer, minimum: 0, maximum: 20, description: "With echo, the prompt's tokens are scored too."}
      - *sampling
      - *structure
      - *delivery
    examples:
      - {prompt: Once upon a time, max_tokens: 8, logprobs: 2, echo: true}
      - {prompt: Once upon a time, max_tokens: 2, bad_words: [there], logprobs: 1, logprobs_mode: processed_logprobs}
      - {prompt: "Yes or no?", structured_outputs: {choice: ["yes", "no"]}, stream: true}
  ChatRequest:
    always: {messages: *messages}
    maybe:
      - *model
      - logprobs: {type: boolean, default: false}
        top_logprobs: {type: integer, minimum: 0, maximum: 20}
        include_reasoning: {type: boolean, default: true}
        thinking_token_budget: {type: integer, minimum: -1, format: int32, description: -1 sets no limit.}
        parallel_tool_calls: {type: boolean, default: true}
        tool_choice:
          anyOf:
            - {type: string, enum: [none, auto, required]}
            - {is: NamedTool}
            - always:
                type: {const: allowed_tools}
                allowed_tools:
                  always:
                    mode: {type: string, enum: [auto, required]}
                    tools: {type: array, items: {is: NamedTool}}
      - *template
      - *sampling
      - *structure
      - *delivery
    examples:
      - {messages: [{role: user, content: Hello}], max_tokens: 8, logprobs: true, top_logprobs: 2}
      - messages: [{role: user, content: "Lights on, please."}]
        tools:
          - type: function
            function:
              name: light
              parameters: {type: object, properties: {lit: {type: boolean}}, required: [lit]}
        tool_choice: {type: function, function: {name: light}}

paths:
  /v1/completions:
    post:
      tags: [Generation]
      operationId: complete
      summary: Continue one prompt or several
      takes: {is: CompletionRequest}
      gives: {is: Completion}
      responses:
        200:
          description: "With `stream`, each event is a Completion or an Error, and the last is [DONE]."
          content: {text/event-stream: {}}
      errors: [404, 504]
  /v1/chat/completions:
    post:
      tags: [Generation]
      operationId: chat
      summary: Answer a conversation
      takes: {is: ChatRequest}
      gives: {is: ChatCompletion}
      responses:
        200:
          description: "With `stream`, each event is a ChatChunk or an Error, and the last is [DONE]."
          content: {text/event-stream: {}}
      errors: [404, 504]
  /v1/embeddings:
    post:
      tags: [Models]
      operationId: create_embeddings
      summary: Embed each input, or a chat
      takes:
        maybe:
          - &inputs
            input: {anyOf: [{type: string}, {type: array}], description: "A text or token ids, or a list of either."}
            messages: *messages
            add_special_tokens: {type: boolean}
          - &pooling
            use_activation: {type: boolean, default: true, description: "With false, scores are raw and embeddings are not normalized."}
            truncate_prompt_tokens: {type: integer, minimum: -1}
            truncation_side: {type: string, enum: [left, right]}
            priority: {type: integer}
            cache_salt: {type: string}
          - dimensions: {type: integer, minimum: 1}
            encoding_format: {type: string, enum: [float, base64]}
          - *model
          - *template
        examples: [{input: Hello}]
      gives:
        always:
          - &pooled {id: {type: string}, model: {type: string}, usage: {type: object}}
          - data: {type: array, items: {always: {index: {type: integer}, embedding: {anyOf: [{type: string}, {type: array, items: {type: number}}]}}}}
      errors: [404, 504]
  /classify:
    post:
      tags: [Models]
      operationId: classify
      summary: Classify each input, or a chat
      takes:
        maybe: [*inputs, *pooling, *model, *template]
        examples: [{input: Hello}]
      gives:
        always:
          - *pooled
          - data:
              type: array
              items: {always: {index: {type: integer}, label: {type: string}, probs: {type: array, items: {type: number}}, num_classes: {type: integer}}}
      errors: [404, 504]
  /v1/score:
    post:
      tags: [Models]
      operationId: score
      summary: Score pairs of texts
      takes:
        maybe:
          - text_1: &texts {anyOf: [{type: string}, {type: array, minItems: 1, items: {type: string}}]}
            text_2: *texts
            queries: *texts
            documents: *texts
          - *pooling
          - *model
        examples: [{text_1: Hello, text_2: [Hi, Goodbye]}]
      gives:
        always:
          - *pooled
          - data: {type: array, items: {always: {index: {type: integer}, score: {type: number}}}}
      errors: [404, 504]
  /v1/rerank:
    post:
      tags: [Models]
      operationId: rerank
      summary: Order documents by their scores against a query
      takes:
        always: {query: {type: string}, documents: *texts}
        maybe: [{top_n: {type: integer, minimum: 0}}, *pooling, *model]
        examples: [{query: Hello, documents: [Hi, Goodbye]}]
      gives:
        always:
          - *pooled
          - results: {type: array, items: {always: {index: {type: integer}, relevance_score: {type: number}, document: {always: {text: {type: string}}}}}}
      errors: [404, 504]
  /tokenize:
    post:
      tags: [Models]
      operationId: tokenize
      summary: Tokenize either a prompt or messages
      takes:
        maybe:
          - {prompt: {type: string}, messages: *messages, add_special_tokens: {type: boolean}}
          - *model
          - *template
        examples: [{prompt: Hello}]
      gives:
        always: {count: {type: integer}, max_model_len: {type: integer}, tokens: *tokens}
      errors: [404]
  /detokenize:
    post:
      tags: [Models]
      operationId: detokenize
      summary: Turn token ids into text
      takes: {always: {tokens: *tokens}, maybe: *model}
      gives: {always: {prompt: {type: string}}}
      errors: [404]
  /tokenizer_info:
    get:
      tags: [Models]
      operationId: tokenizer_info
      summary: Describe the base's tokenizer, or an adapter's
      query: {model: {type: string}}
      gives:
        always:
          bos_token: {type: [string, "null"]}
          bos_token_id: {type: [integer, "null"]}
          eos_token: {type: [string, "null"]}
          eos_token_id: {type: [integer, "null"]}
          vocab_size: {type: integer}
          max_model_len: {type: integer}
          chat_template: {type: [string, "null"]}
      errors: [404]
