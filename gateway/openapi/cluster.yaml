# Usage, and the replicas.
anchors:
  - &count {type: integer, minimum: 0}
  - &text {type: [string, "null"]}
  - &replica {type: string, minLength: 1, maxLength: 256, description: Its id.}
  - &line {200: {description: A line of text, content: {text/plain: {schema: {type: string}}}}}
  - &counts {requests: *count, prompt_tokens: *count, cached_tokens: *count, completion_tokens: *count, total_tokens: *count}
  - &time {type: string, description: "Unix seconds, or a date such as 2026-01-31 or 2026-01-31T12:00:00Z."}

schemas:
  Replica:
    always:
      id: {type: string}
      state: {type: string, description: "`ready` once it serves."}
      device: {type: string}
      dtype: {type: string}
      tp: *count
      max_running: *count
      running: *count
      waiting: *count
      page_tokens: *count
      total_pages: *count
      free_pages: *count
      kv_pages: *count
      adapter_pages: *count
      cached_pages: *count
      resident_adapters: *count
      steps: *count
      rows: *count
      segments: *count
      preemptions: *count
      adapter_loads: *count
      adapter_evictions: *count
      prefix_hit_tokens: *count
      draft_tokens: *count
      accepted_tokens: *count
      merge: *text
      merge_error: *text
  Cluster:
    always:
      scheduler_connected: {type: boolean}
      replicas: {type: array, items: {is: Replica}}
      desired_replicas: *count
      unplaced: *count
      background: *count
      job_lines: *count
      max_adapters: *count
      failovers: *count
      lost_replicas: *count
      gateway:
        description: What the gateway that answers has served since its start. The seconds are sums of waits.
        always:
          id: {type: string}
          prompt_tokens: *count
          generated_tokens: *count
          first_tokens: *count
          first_token_seconds: {type: number}
          next_tokens: *count
          next_token_seconds: {type: number}
      quarantined:
        type: array
        items:
          always:
            tenant: *text
            digest: *text
            adapters: {type: array, items: {type: string}}
            scope: {type: string, enum: [request, adapter], description: "One request is barred, or all for the adapter."}
            seconds_left: {type: integer}
  Usage:
    always:
      object: {const: list}
      data:
        type: array
        items:
          always:
            - hour: {type: string, format: date-time}
              start_time: {type: integer}
              tenant: *text
              adapter: {type: [string, "null"], description: "Null for the base; a stack's names have commas between."}
            - *counts
          maybe:
            versions: {type: string, description: "With by_version, the NAME@VERSION of each adapter, with commas between."}
      total: {always: *counts, description: Over all pages.}
      has_more: {type: boolean}
      next_page: *text

paths:
  /v1/key:
    get:
      tags: [Cluster]
      operationId: show_key
      summary: Describe the caller's key
      gives:
        always:
          object: {const: key}
          role: {type: string, enum: [user, admin, operator]}
          tenant: *text
          name: *text
          required: {type: boolean, description: False if the gateway has no keys.}
  /v1/usage:
    get:
      tags: [Cluster]
      operationId: usage
      summary: "Count tokens by tenant, adapter and hour"
      query:
        start: *time
        end: *time
        adapter: {type: string, description: NAME or NAME@VERSION.}
        by_version: {type: boolean, default: false}
        limit: {type: integer, minimum: 1, maximum: 10000}
        page: {type: string, description: An earlier reply's next_page.}
      gives: {is: Usage}
  /v1/cluster:
    get: {tags: [Cluster], operationId: cluster, summary: Show the replicas and the queue, gives: {is: Cluster}}
  /v1/cluster/drain:
    post:
      tags: [Cluster]
      operationId: drain
      summary: "Move a replica's requests away and give it no more, or undo that"
      takes: {always: {replica: *replica}, maybe: {undo: {type: boolean, default: false}}}
      gives:
        always: {object: {const: drain}, replica: {type: string}, state: {type: string, enum: [drained, ready]}}
      errors: [404, 409]
  /v1/cluster/lift:
    post:
      tags: [Cluster]
      operationId: lift
      summary: End quarantines
      takes:
        additionalProperties: false
        maybe: {adapter: {type: string, minLength: 1, maxLength: 256, description: Only those of this name.}}
      responses: *line
      errors: [404]
  /v1/cluster/merge:
    post:
      tags: [Cluster]
      operationId: merge
      summary: Fold adapters into a replica's weights
      takes:
        always: {replica: *replica, adapters: {type: string, minLength: 1, description: "NAME[:STRENGTH],..."}}
      responses: *line
      errors: [404, 409]
  /v1/cluster/unmerge:
    post:
      tags: [Cluster]
      operationId: unmerge
      summary: Give a replica the base's weights again
      takes: {always: {replica: *replica}}
      responses: *line
      errors: [404, 409]
