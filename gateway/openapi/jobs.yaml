# Files and batch jobs.
anchors:
  - &moment {type: [integer, "null"]}
  - &id {type: [string, "null"]}
  - &endpoint {type: string, enum: [/v1/chat/completions, /v1/completions, /v1/embeddings, /classify, /v1/score, /v1/rerank]}
  - &lifetime {type: integer, minimum: 3600, maximum: 2592000}
  - &tenant {type: [string, "null"], description: Whose it is. Null where the server has no keys.}
  - &all {type: boolean, description: "Every tenant's, for an operator's key."}
  - &page {object: {const: list}, first_id: *id, last_id: *id, has_more: {type: boolean}}
  - &file [{name: file_id, in: path, required: true, schema: {type: string, pattern: "^[^/]+$"}}]
  - &batch [{name: batch_id, in: path, required: true, schema: {type: string, pattern: "^[^/]+$"}}]

schemas:
  File:
    always:
      id: {type: string}
      object: {const: file}
      bytes: {type: integer}
      created_at: {type: integer}
      expires_at: *moment
      filename: {type: string}
      purpose: {type: string, enum: [batch, batch_output, fine-tune]}
      status: {const: processed}
      tenant: *tenant
  Batch:
    always:
      id: {type: string}
      object: {const: batch}
      endpoint: *endpoint
      input_file_id: {type: string}
      completion_window: {type: string}
      status: {type: string, enum: [in_progress, finalizing, completed, failed, expired, cancelling, cancelled]}
      errors:
        anyOf:
          - {type: "null"}
          - always:
              object: {const: list}
              data:
                type: array
                items:
                  always: {code: {type: string}, message: {type: string}, param: *id, line: {type: [integer, "null"]}}
      output_file_id: *id
      error_file_id: *id
      created_at: {type: integer}
      in_progress_at: *moment
      expires_at: {type: integer}
      finalizing_at: *moment
      completed_at: *moment
      failed_at: *moment
      expired_at: *moment
      cancelling_at: *moment
      cancelled_at: *moment
      request_counts: {always: {total: {type: integer}, completed: {type: integer}, failed: {type: integer}}}
      usage:
        always:
          input_tokens: {type: integer}
          input_tokens_details: {always: {cached_tokens: {type: integer}}}
          output_tokens: {type: integer}
          output_tokens_details: {always: {reasoning_tokens: {type: integer}}}
          total_tokens: {type: integer}
      metadata: {type: [object, "null"], additionalProperties: {type: string}}
      tenant: *tenant

paths:
  /v1/files:
    post:
      tags: [Jobs]
      operationId: upload_file
      summary: Upload a job's input
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [file, purpose]
              properties:
                file: {type: string, format: binary, description: "JSON Lines, each a request or an example."}
                purpose: {type: string, enum: [batch, fine-tune]}
                "expires_after[anchor]": {type: string, enum: [created_at]}
                "expires_after[seconds]": *lifetime
      gives: {is: File}
      errors: [413, 507]
    get:
      tags: [Jobs]
      operationId: list_files
      summary: List files
      query:
        all: *all
        purpose: {type: string}
        order: {type: string, enum: [asc, desc], default: desc}
        after: {type: string}
        limit: {type: integer, minimum: 1, maximum: 10000}
      gives: {always: [*page, {data: {type: array, items: {is: File}}}]}
      errors: [404]
  /v1/files/{file_id}:
    parameters: *file
    get: {tags: [Jobs], operationId: show_file, summary: Show a file, gives: {is: File}, errors: [404]}
    delete:
      tags: [Jobs]
      operationId: delete_file
      summary: Delete a file
      gives: {always: {id: {type: string}, object: {const: file}, deleted: {const: true}}}
      errors: [404, 507]
  /v1/files/{file_id}/content:
    parameters: *file
    get:
      tags: [Jobs]
      operationId: download_file
      summary: Download a file
      responses: {200: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}}
      errors: [404]
  /v1/batches:
    post:
      tags: [Jobs]
      operationId: create_batch
      summary: "Start a job, on the adapters' versions of now"
      takes:
        always: {input_file_id: {type: string, maxLength: 120}, endpoint: *endpoint}
        maybe:
          completion_window: {type: string, pattern: "^[1-9][0-9]*[smhd]$", default: 24h, description: At most 30 days.}
          metadata:
            type: object
            maxProperties: 16
            propertyNames: {maxLength: 64}
            additionalProperties: {type: string, maxLength: 512}
          output_expires_after: {always: {seconds: *lifetime}, maybe: {anchor: {const: created_at}}}
      gives: {is: Batch}
      errors: [404, 507]
    get:
      tags: [Jobs]
      operationId: list_batches
      summary: "List jobs, the newest first"
      query: {all: *all, after: {type: string}, limit: {type: integer, minimum: 1, maximum: 100, default: 20}}
      gives: {always: [*page, {data: {type: array, items: {is: Batch}}}]}
      errors: [404]
  /v1/batches/{batch_id}:
    parameters: *batch
    get: {tags: [Jobs], operationId: show_batch, summary: Show a job's progress, gives: {is: Batch}, errors: [404]}
  /v1/batches/{batch_id}/cancel:
    parameters: *batch
    post:
      tags: [Jobs]
      operationId: cancel_batch
      summary: "Stop a job, and keep its results so far"
      gives: {is: Batch}
      errors: [404, 409, 507]
