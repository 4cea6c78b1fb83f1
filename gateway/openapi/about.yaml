# What all routes share, and the probes. document.h explains the short forms.
info:
  title: lorafleet
  description: >-
    OpenAI's API with vLLM's extensions, for many LoRA adapters of one model. In a request, null means the default
    and unknown fields are ignored unless they look misspelt; a field that OpenAI or vLLM knows and that is not listed is refused, unless it
    asks for nothing. `x-least-role` is the role that an operation's key needs.
  license: {name: Apache 2.0, identifier: Apache-2.0}

security: [{key: []}]
tags:
  - {name: Generation}
  - {name: Models}
  - {name: Adapters}
  - {name: Jobs}
  - {name: Training}
  - {name: Cluster}
  - {name: Probes}
  - {name: Console}

components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: Needed if the gateway has --api-key or --api-keys.}
  parameters:
    tenant:
      name: tenant
      in: query
      description: With an operator's key, acts for this tenant.
      schema: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"}

errors:
  400: Bad input; the message names the cause
  401: A missing or wrong key
  403: The key's role or tenant may not do this
  404: There is no such thing, or it is another tenant's
  408: The result is not ready; ask again
  409: The thing's state does not allow this
  410: The result is lost; send its call again
  413: The body or the reply is too large
  429: Over a limit; see Retry-After
  431: The headers are too large
  503: No scheduler or replica, or the gateway is stopping; see Retry-After
  504: The request did not end within its deadline_ms
  507: The scheduler's disk is full

schemas:
  Error:
    always:
      error:
        always:
          message: {type: string}
          type: {type: string}
          param: {type: [string, "null"]}
          code: {type: integer, description: The HTTP status.}

anchors:
  - &text {content: {text/plain: {schema: {type: string}}}}

paths:
  /health:
    get:
      {tags: [Probes], operationId: health, summary: Whether the gateway takes requests, security: [], responses: {200: *text}}
  /ready:
    get:
      tags: [Probes]
      operationId: ready
      summary: Whether a replica can serve
      security: []
      responses:
        200: *text
        503: {description: "None can, or the gateway is stopping", content: {text/plain: {schema: {type: string}}}}
  /metrics:
    get:
      tags: [Probes]
      operationId: metrics
      summary: Prometheus's metrics
      description: With --metrics-port they are served there with no key, and this is a 404.
      x-least-role: operator
      responses: {200: *text}
      errors: [401, 403, 404]
  /openapi.json:
    get: {tags: [Probes], operationId: openapi, summary: This document, security: [], gives: {type: object}}
  /version:
    get: {tags: [Probes], operationId: version, summary: The release, security: [], gives: {always: {version: {type: string}}}}
  /:
    get:
      tags: [Console]
      operationId: console
      summary: The console's page
      security: []
      responses: {200: {content: {text/html: {schema: {type: string}}}}}
  /console/{file}:
    parameters: [{name: file, in: path, required: true, schema: {type: string}, example: main.js}]
    get:
      tags: [Console]
      operationId: console_file
      summary: A file that the console's page loads
      security: []
      responses: {200: {content: {text/javascript: {}, text/css: {}, text/html: {}, image/svg+xml: {}}}}
      errors: [404]
