# Models, and the catalog of adapters.
anchors:
  - &names {type: array, items: {type: string}}
  - &name {type: string, minLength: 1, maxLength: 256, pattern: "^[^,@:]+$"}
  - &layout {type: string, enum: [grouped, concatenated], description: The row order of a NeMo adapter.}
  - &line {200: {description: A line of text, content: {text/plain: {schema: {type: string}}}}}
  - &bytes {schema: {type: string, format: binary}}
  - &note {type: string, maxLength: 1024}
  - &keep {type: integer, minimum: 1, format: int32, description: "Older versions go until so many are left, but never the active one or the canary."}
  - &version
    version: {type: integer, minimum: 1}
    digest: {type: string, pattern: "^[0-9a-f]{64}$"}
    created: {type: integer}
    source: {type: string}
    bytes: {type: integer}
    ranks: {type: array, items: {type: integer}}
    targets: *names
    vocab_size: {type: integer}
    own_tokenizer: {type: boolean}
    task: {type: string, enum: [generate, classify, embed]}
    runs_alone: {type: [string, "null"], description: Why it can be neither stacked nor given a strength.}
    warnings: *names
    resident: {type: [array, "null"], items: {type: string}, description: "For an operator, the replicas that hold it."}
    error: {type: [string, "null"], description: Why it is not served.}
    served: {type: boolean, description: It has been active or the canary.}
    replaced: {type: [integer, "null"], description: "The version that was active before it, which a rollback returns to."}
    note: {type: [string, "null"]}
    labels: {type: object, additionalProperties: {type: string}}
  - &page {object: {const: list}, has_more: {type: boolean}, last_id: {type: [string, "null"]}}
  - &limit {type: integer, minimum: 1, format: int32, description: All by default.}
  - &after {type: string, description: An earlier reply's last_id.}

schemas:
  Model:
    always:
      id: {type: string}
      object: {const: model}
      owned_by: {type: string}
      created: {type: integer}
      max_model_len: {type: integer}
      root: {type: string}
      parent: {type: [string, "null"], description: The base's name for an adapter.}
    maybe: {version: {type: integer}, digest: {type: string}}
  Adapter:
    description: "It shows the version that the call made or named, else the active one, else the newest."
    always:
      - object: {const: adapter}
        name: {type: string}
        tenant: {type: [string, "null"], description: Null for a shared adapter.}
        active_version: {type: [integer, "null"]}
        canary_version: {type: [integer, "null"]}
        canary_share: {type: number, minimum: 0, maximum: 1}
        disabled: {type: boolean}
        versions: {type: array, items: {always: *version}}
      - *version
    maybe:
      added: {type: array, items: {type: string}, description: The NAME@VERSION that an upload made.}

paths:
  /v1/models:
    get:
      tags: [Models]
      operationId: list_models
      summary: "List the base, and then the adapters that can be served"
      query: {limit: *limit, after: *after}
      gives: {always: [*page, {data: {type: array, items: {is: Model}}}]}
  /v1/models/{model}:
    parameters: [{name: model, in: path, required: true, schema: {type: string}}]
    get: {tags: [Models], operationId: show_model, summary: Show one model, gives: {is: Model}, errors: [404]}
  /v1/load_lora_adapter:
    post:
      tags: [Adapters]
      operationId: load_adapter
      summary: Add an adapter that the scheduler can read
      takes:
        always:
          lora_name: *name
          lora_path: {type: string, minLength: 1, maxLength: 4096, description: "A folder, an archive or a Hugging Face id."}
        maybe:
          load_inplace: {type: boolean, default: false, description: Makes the next version of a name that is taken.}
          qkv_layout: *layout
          keep: *keep
        examples: [{lora_name: support, lora_path: support, load_inplace: true}]
      responses: *line
      errors: [404, 507]
  /v1/unload_lora_adapter:
    post:
      tags: [Adapters]
      operationId: unload_adapter
      summary: Delete an adapter
      takes: {always: {lora_name: *name}}
      responses: *line
      errors: [404, 507]
  /v1/adapters:
    get:
      tags: [Adapters]
      operationId: list_adapters
      summary: "List adapters, staged and disabled ones too"
      query: {all: {type: boolean, description: "For an operator, those of every tenant."}, limit: *limit, after: *after}
      gives: {always: [*page, {data: {type: array, items: {is: Adapter}}}]}
  /v1/adapters/{name}:
    parameters:
      - name: name
        in: path
        required: true
        description: It may hold slashes. GET, PATCH and DELETE take NAME@VERSION too.
        schema: {type: string, minLength: 1}
        example: support
    get: {tags: [Adapters], operationId: show_adapter, summary: Show an adapter, gives: {is: Adapter}, errors: [404]}
    put:
      tags: [Adapters]
      operationId: upload_adapter
      summary: Upload the next version
      query:
        activate: {type: boolean, default: true}
        qkv_layout: *layout
        ignore_unknown_keys: {type: boolean, default: false}
        keep: *keep
        note: *note
        label: {type: array, maxItems: 16, items: {type: string, pattern: "^[^=]+="}, description: KEY=VALUE.}
      requestBody:
        required: true
        description: "A tar or zip of the adapter's folder, or a .nemo file."
        content: {application/octet-stream: *bytes}
      gives: {is: Adapter}
      errors: [507]
    patch:
      tags: [Adapters]
      operationId: change_adapter
      summary: "Activate a version, run a canary, or disable the adapter"
      description: "NAME@VERSION takes `note` and `labels`, and a bare name takes the rest."
      takes:
        additionalProperties: false
        maybe:
          active_version: {type: integer, minimum: 1, format: int32}
          canary_version: {type: integer, minimum: 1, format: int32, description: Null ends the canary.}
          canary_share: {type: number, minimum: 0, maximum: 1}
          disabled: {type: boolean}
          note: *note
          labels: {type: object, additionalProperties: {type: [string, "null"]}, description: Null removes a label.}
      gives: {is: Adapter}
      errors: [404, 507]
    delete:
      tags: [Adapters]
      operationId: delete_adapter
      summary: "Delete an adapter, or one version"
      gives: {always: {object: {const: adapter}, id: {type: string}, deleted: {const: true}}}
      errors: [404, 507]
  /v1/changes:
    get:
      tags: [Adapters]
      operationId: list_changes
      summary: "List who changed which adapter, newest first"
      query:
        adapter: {type: string}
        all: {type: boolean, description: "For an operator, those of every tenant."}
        limit: {type: integer, minimum: 1, maximum: 1000, default: 100}
        after: {type: integer, minimum: 1, format: int64, description: The last id of the page before.}
      gives:
        always:
          object: {const: list}
          has_more: {type: boolean}
          data:
            type: array
            items:
              always:
                id: {type: integer}
                created: {type: integer}
                tenant: {type: [string, "null"]}
                adapter: {type: string}
                by: {type: string, description: "The key's name, or else its role."}
                change: {type: string}
  /v1/backup:
    get:
      tags: [Adapters]
      operationId: back_up
      summary: "Download the catalog, the jobs and the usage"
      responses: {200: {content: {application/x-tar: *bytes}}}
  /v1/restore:
    post:
      tags: [Adapters]
      operationId: restore
      summary: "Restore a backup, all or nothing"
      query: {replace: {type: boolean, default: false, description: Overwrites names that differ from the backup's.}}
      requestBody: {required: true, content: {application/octet-stream: *bytes}}
      gives: {always: {object: {const: restore}, restored: *names, unchanged: *names, left_out: *names}}
      errors: [409, 507]
