# Chat in the shapes of OpenAI's Responses and of Anthropic's Messages.
anchors:
  - &object {type: object}
  - &objects {type: array, items: {type: object}}
  - &content {anyOf: [{type: string}, *objects]}
  - &count {type: integer, minimum: 1, format: int32}
  - &versions {type: array, items: {type: string}}
  - &common
    model: {type: string, maxLength: 1024}
    stream: {type: boolean}
    temperature: {type: number, minimum: 0, maximum: 100}
    top_p: {type: number, exclusiveMinimum: 0, maximum: 1}
    metadata: *object
    tools: *objects
  - &messages {type: array, minItems: 1, items: {always: {role: {type: string}, content: *content}}}
  - &anthropic {system: *content, tool_choice: *object, thinking: *object}

paths:
  /v1/responses:
    post:
      tags: [Generation]
      operationId: respond
      summary: "Answer a conversation, as OpenAI's Responses API does, without storing it"
      takes:
        always: {input: *content}
        maybe:
          - *common
          - instructions: {type: string}
            max_output_tokens: *count
            tool_choice: {anyOf: [{type: string, enum: [none, auto, required]}, *object]}
            parallel_tool_calls: {type: boolean}
            reasoning: *object
            text: *object
        examples: [{input: Hello, max_output_tokens: 4}]
      gives:
        always:
          id: {type: string}
          object: {const: response}
          created_at: {type: integer}
          model: {type: string}
          adapter_versions: *versions
          status: {type: string, enum: [completed, incomplete]}
          error: {type: "null"}
          incomplete_details: {type: [object, "null"]}
          output: *objects
          usage: *object
          tools: *objects
          tool_choice: {type: [string, object]}
          parallel_tool_calls: {type: boolean}
          instructions: {type: [string, "null"]}
          max_output_tokens: {type: [integer, "null"]}
          metadata: {type: [object, "null"]}
          temperature: {type: [number, "null"]}
          top_p: {type: [number, "null"]}
          text: {type: [object, "null"]}
      responses:
        200:
          description: "With `stream`, OpenAI's events, up to response.completed, response.incomplete or response.failed."
          content: {text/event-stream: {}}
      errors: [404, 504]
  /v1/messages:
    post:
      tags: [Generation]
      operationId: create_message
      summary: "Answer a conversation, as Anthropic's Messages API does"
      takes:
        always: {messages: *messages}
        maybe:
          - *common
          - *anthropic
          - {max_tokens: *count, stop_sequences: {type: array, items: {type: string}}, output_config: *object}
        examples: [{messages: [{role: user, content: Hello}], max_tokens: 4}]
      gives:
        always:
          id: {type: string}
          type: {const: message}
          role: {const: assistant}
          model: {type: string}
          adapter_versions: *versions
          content: *objects
          stop_reason: {type: string, enum: [end_turn, max_tokens, stop_sequence, tool_use]}
          stop_sequence: {type: [string, "null"]}
          usage: *object
      responses:
        200:
          description: "With `stream`, Anthropic's events, up to message_stop or error."
          content: {text/event-stream: {}}
      errors: [404, 504]
  /v1/messages/count_tokens:
    post:
      tags: [Models]
      operationId: count_message_tokens
      summary: Count the tokens of such a conversation
      takes:
        always: {messages: *messages}
        maybe: [{model: {type: string, maxLength: 1024}, tools: *objects}, *anthropic]
        examples: [{messages: [{role: user, content: Hello}]}]
      gives: {always: {input_tokens: {type: integer}}}
      errors: [404]
