# Fine-tuning jobs, downloads, and Tinker's API.
anchors:
  - &text {type: [string, "null"]}
  - &job [{name: job_id, in: path, required: true, schema: {type: string, pattern: "^[^/]+$"}}]
  - &page {object: {const: list}, has_more: {type: boolean}}

schemas:
  Hyperparameters:
    additionalProperties: false
    maybe:
      n_epochs: {anyOf: [{const: auto}, {type: integer, minimum: 1, maximum: 1000}], default: 3}
      batch_size: {anyOf: [{const: auto}, {type: integer, minimum: 1, maximum: 1024}], default: 4}
      learning_rate: {type: number, minimum: 1.0e-12, maximum: 1000000, default: 0.0004}
      learning_rate_multiplier: {anyOf: [{const: auto}, {type: number, minimum: 0.000001, maximum: 1000000}]}
      lora_rank: {type: integer, minimum: 1, maximum: 128, default: 16}
      alpha: {type: number, minimum: 0.001, maximum: 1000000, default: 32}
      targets: {type: array, items: {type: string}, default: [attention, mlp]}
  TrainingMetrics:
    always:
      step: {type: integer}
      total_steps: {type: integer}
      train_loss: {type: number}
      learning_rate: {type: number}
      gradient_norm: {type: number}
    maybe: {full_valid_loss: {type: number}}
  FineTuningJob:
    always:
      id: {type: string}
      object: {const: fine_tuning.job}
      model: {type: string}
      status: {type: string, enum: [queued, running, succeeded, failed, cancelled]}
      created_at: {type: integer}
      finished_at: {type: [integer, "null"]}
      fine_tuned_model: {type: [string, "null"], description: NAME@VERSION}
      error: {anyOf: [{type: "null"}, {always: {code: {type: string}, message: {type: string}, param: *text}}]}
      training_file: {type: string}
      validation_file: *text
      result_files: {type: array, items: {type: string}}
      organization_id: {type: string}
      hyperparameters: {is: Hyperparameters}
      method: {type: object}
      seed: {type: integer}
      trained_tokens: {type: integer}
      metadata: {type: [object, "null"], additionalProperties: {type: string}}
      suffix: {type: string}
      step: {type: integer}
      total_steps: {type: integer}
      tenant: *text
    maybe: {metrics: {is: TrainingMetrics}}

paths:
  /v1/fine_tuning/jobs:
    post:
      tags: [Training]
      operationId: create_fine_tuning
      summary: Train an adapter on a file of examples
      takes:
        additionalProperties: false
        always:
          model: {type: string, description: "The base, or an adapter to go on from."}
          training_file: {type: string}
        maybe:
          validation_file: {type: string}
          suffix: {type: string, description: The adapter's name.}
          activate: {type: boolean, default: true}
          seed: {type: integer, minimum: 0, maximum: 2147483647}
          metadata: {type: object, maxProperties: 16, additionalProperties: {type: string, maxLength: 512}}
          hyperparameters: {is: Hyperparameters}
          method: {maybe: {type: {const: supervised}, supervised: {maybe: {hyperparameters: {is: Hyperparameters}}}}}
      gives: {is: FineTuningJob}
      errors: [404, 507]
    get:
      tags: [Training]
      operationId: list_fine_tunings
      summary: "List fine-tuning jobs, the newest first"
      query: {all: {type: boolean}, after: {type: string}, limit: {type: integer, minimum: 1, maximum: 100, default: 20}}
      gives: {always: [*page, {data: {type: array, items: {is: FineTuningJob}}}]}
  /v1/fine_tuning/jobs/{job_id}:
    parameters: *job
    get: {tags: [Training], operationId: show_fine_tuning, summary: Show a job's progress, gives: {is: FineTuningJob}, errors: [404]}
  /v1/fine_tuning/jobs/{job_id}/checkpoints:
    parameters: *job
    get:
      tags: [Training]
      operationId: list_fine_tuning_checkpoints
      summary: "List the version that a job has made, if any"
      errors: [404]
      gives:
        always:
          - *page
          - data:
              type: array
              items: {always: {id: {type: string}, fine_tuned_model_checkpoint: {type: string}, step_number: {type: integer}, metrics: {type: object}}}
  /v1/fine_tuning/jobs/{job_id}/events:
    parameters: *job
    get:
      tags: [Training]
      operationId: list_fine_tuning_events
      summary: "List a job's steps with their losses, the newest first"
      query: {after: {type: integer, minimum: 1}, limit: {type: integer, minimum: 1, maximum: 10000, default: 20}}
      gives:
        always:
          - *page
          - data:
              type: array
              items: {always: {id: {type: string}, created_at: {type: integer}, message: {type: string}, data: {is: TrainingMetrics}}}
      errors: [404]
  /v1/fine_tuning/jobs/{job_id}/cancel:
    parameters: *job
    post: {tags: [Training], operationId: cancel_fine_tuning, summary: Stop a job, gives: {is: FineTuningJob}, errors: [404, 507]}
  /v1/downloads/{adapter}:
    parameters: [{name: adapter, in: path, required: true, schema: {type: string}, description: NAME or NAME@VERSION.}]
    get:
      tags: [Training]
      operationId: download_adapter
      summary: "List a version's files, or download one"
      query: {file: {type: string}}
      responses: {200: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}}
      gives: {always: {files: {type: array, items: {type: string}}}}
      errors: [404]
  /api/v1/{call}:
    parameters: [{name: call, in: path, required: true, schema: {type: string}}]
    post: {tags: [Training], operationId: post_to_tinker, summary: "One of Tinker's calls, for its SDK", errors: [404, 408, 410, 507]}
    get: {tags: [Training], operationId: get_from_tinker, summary: "Show one of Tinker's runs, or its saved states", errors: [404]}
    delete: {tags: [Training], operationId: delete_from_tinker, summary: Delete one of Tinker's checkpoints, errors: [404]}
