openapi: 3.1.0
info:
  title: weir
  version: 0.1.0
  summary: Kafka topics over HTTP, as live streams, as SQL tables and as summaries.
  description: |
    The pages under `docs/` in weir's repository give the rules in full.

    A request's `Content-Type` is not looked at. Every `GET` route also answers `HEAD`. An unknown
    route is 404, and a wrong method 405 with `Allow`, both with an `Error` body. A request that is
    not valid HTTP is 400 without a body. A request line over 64 KiB is 414, and a head over 128 KiB or
    100 headers is 431, both with an `Error` body over HTTP/1.1.

    An operation's `security` names the scope that it needs. Whether it needs credentials at all
    depends on weir's config. A stream that the caller is not granted is treated as unknown. A CORS
    preflight is 204 for an origin in `cors_origins`, and otherwise 403.
  license:
    name: Apache-2.0
    identifier: Apache-2.0
servers:
  - url: /
security: []

paths:
  /v2/{stream}:
    parameters:
      - name: stream
        in: path
        required: true
        schema: { $ref: "#/components/schemas/Name" }
      - name: parts
        in: query
        description: Repeats, or takes commas.
        schema: { $ref: "#/components/schemas/Options/properties/parts" }
      - name: offsets
        in: query
        description: JSON, percent-encoded.
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Options/properties/offsets" }
      - name: since
        in: query
        description: A time, or a map from partition to time as JSON.
        schema: { type: string, examples: ["-15m"] }
      - name: since_per_partition
        in: query
        description: JSON, percent-encoded.
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Options/properties/since_per_partition" }
      - name: cursor
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/cursor" }
      - name: identity
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/identity" }
      - name: until
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/until" }
      - name: limit
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/limit" }
      - name: fields
        in: query
        description: Repeats, or takes commas.
        schema: { $ref: "#/components/schemas/Options/properties/fields" }
      - name: filters
        in: query
        description: Repeats. Each is a filter as JSON or in short form, percent-encoded.
        schema:
          type: array
          items: { type: string, examples: ["in_language.identifier=en"] }
      - name: strict
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/strict" }
      - name: compress
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/compress" }
      - name: control
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/control" }
      - name: compact
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/compact" }
      - name: include
        in: query
        description: Repeats, or takes commas.
        schema: { $ref: "#/components/schemas/Options/properties/include" }
      - name: latest
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/latest" }
      - name: order
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/order" }
      - name: last
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/last" }
      - name: format
        in: query
        schema: { $ref: "#/components/schemas/Options/properties/format" }
      - name: Last-Event-ID
        in: header
        description: As `cursor`, and beats it. The id of an `end` event gets 204.
        schema: { type: string }
    get:
      operationId: subscribe
      summary: Stream events
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      description: Without a body, control events are on by default, which suits a browser's `EventSource`.
      requestBody: { $ref: "#/components/requestBodies/Options" }
      responses:
        "200": { $ref: "#/components/responses/Events" }
        "204": { $ref: "#/components/responses/Ended" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "409": { $ref: "#/components/responses/Gaps" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/TooManyConnections" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: subscribeByPost
      summary: Stream events, with control events off by default
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/Options" }
      responses:
        "200": { $ref: "#/components/responses/Events" }
        "204": { $ref: "#/components/responses/Ended" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "409": { $ref: "#/components/responses/Gaps" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/TooManyConnections" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v2/{stream}/{name}:
    parameters:
      - $ref: "#/components/parameters/Stream"
      - $ref: "#/components/parameters/Fields"
      - $ref: "#/components/parameters/Filters"
      - $ref: "#/components/parameters/ListFormat"
      - name: name
        in: path
        required: true
        description: The last member of the stream's key. It may hold `/`. On `articles`, `_` and a space are the same.
        schema: { type: string, minLength: 1, examples: [Red_squirrel] }
      - name: limit
        in: query
        schema: { $ref: "#/components/schemas/LookUpOptions/properties/limit" }
      - name: include
        in: query
        description: Repeats, or takes commas.
        schema: { $ref: "#/components/schemas/LookUpOptions/properties/include" }
    get:
      operationId: lookUp
      summary: The current events with a name
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      description: A stream without a key is 422, as is a name that over 10,000 keys have, unless `limit` of those match.
      requestBody: { $ref: "#/components/requestBodies/LookUp" }
      responses: &lookUp
        "200": { $ref: "#/components/responses/Current" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoCurrentEvent" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: lookUpByPost
      summary: The same as GET
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/LookUp" }
      responses: *lookUp

  /v2/batches/{date}/{hour}:
    parameters:
      - $ref: "#/components/parameters/Date"
      - $ref: "#/components/parameters/Hour"
      - $ref: "#/components/parameters/Fields"
      - $ref: "#/components/parameters/Filters"
      - $ref: "#/components/parameters/ListLimit"
      - $ref: "#/components/parameters/ListFormat"
    get:
      operationId: listBatches
      summary: List an hour's batches of `articles`
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: &listBatches
        "200": { $ref: "#/components/responses/Exports" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: listBatchesByPost
      summary: The same as GET
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: *listBatches

  /v2/batches/{date}/{hour}/{id}:
    parameters:
      - $ref: "#/components/parameters/Date"
      - $ref: "#/components/parameters/Hour"
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Fields"
      - $ref: "#/components/parameters/Filters"
      - $ref: "#/components/parameters/ListLimit"
      - $ref: "#/components/parameters/ListFormat"
    get:
      operationId: getBatch
      summary: One batch's metadata
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: &getBatch
        "200": { $ref: "#/components/responses/Export" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: getBatchByPost
      summary: The same as GET
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: *getBatch

  /v2/batches/{date}/{hour}/{id}/download:
    parameters:
      - $ref: "#/components/parameters/Date"
      - $ref: "#/components/parameters/Hour"
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Range"
      - $ref: "#/components/parameters/IfRange"
    get:
      operationId: downloadBatch
      summary: One batch's file, with what `latest` gives for the hour
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      responses:
        "200": { $ref: "#/components/responses/Download" }
        "206": { $ref: "#/components/responses/DownloadPart" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "416": { $ref: "#/components/responses/BadRange" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/TooManyConnections" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v2/snapshots:
    parameters:
      - $ref: "#/components/parameters/Fields"
      - $ref: "#/components/parameters/Filters"
      - $ref: "#/components/parameters/ListLimit"
      - $ref: "#/components/parameters/ListFormat"
    get:
      operationId: listSnapshots
      summary: List the snapshots of `articles`
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      description: For a caller who is granted a stream named `snapshots`, this is `/v2/{stream}` instead.
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: &listSnapshots
        "200": { $ref: "#/components/responses/Exports" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: listSnapshotsByPost
      summary: The same as GET
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: *listSnapshots

  /v2/snapshots/{id}:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Fields"
      - $ref: "#/components/parameters/Filters"
      - $ref: "#/components/parameters/ListLimit"
      - $ref: "#/components/parameters/ListFormat"
    get:
      operationId: getSnapshot
      summary: One snapshot's metadata
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: &getSnapshot
        "200": { $ref: "#/components/responses/Export" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: getSnapshotByPost
      summary: The same as GET
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: *getSnapshot

  /v2/snapshots/{id}/download:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Range"
      - $ref: "#/components/parameters/IfRange"
    get:
      operationId: downloadSnapshot
      summary: One snapshot's file, with the current events
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      responses:
        "200": { $ref: "#/components/responses/Download" }
        "206": { $ref: "#/components/responses/DownloadPart" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "416": { $ref: "#/components/responses/BadRange" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/TooManyConnections" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v2/snapshots/{id}/chunks:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Fields"
      - $ref: "#/components/parameters/Filters"
      - $ref: "#/components/parameters/ListLimit"
      - $ref: "#/components/parameters/ListFormat"
    get:
      operationId: listChunks
      summary: List a snapshot's chunks
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: &listChunks
        "200": { $ref: "#/components/responses/Exports" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: listChunksByPost
      summary: The same as GET
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: *listChunks

  /v2/snapshots/{id}/chunks/{chunk}:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Chunk"
      - $ref: "#/components/parameters/Fields"
      - $ref: "#/components/parameters/Filters"
      - $ref: "#/components/parameters/ListLimit"
      - $ref: "#/components/parameters/ListFormat"
    get:
      operationId: getChunk
      summary: One chunk's metadata
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: &getChunk
        "200": { $ref: "#/components/responses/Export" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: getChunkByPost
      summary: The same as GET
      security: [{ bearer: [stream] }, { basic: [stream] }, {}]
      requestBody: { $ref: "#/components/requestBodies/List" }
      responses: *getChunk

  /v2/snapshots/{id}/chunks/{chunk}/download:
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Chunk"
      - $ref: "#/components/parameters/Range"
      - $ref: "#/components/parameters/IfRange"
    get:
      operationId: downloadChunk
      summary: One member of a snapshot, as a file of its own
      security: [{ bearer: [stream] }, { basic: [stream] }, { accessToken: [stream] }, {}]
      responses:
        "200": { $ref: "#/components/responses/Download" }
        "206": { $ref: "#/components/responses/DownloadPart" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoExport" }
        "416": { $ref: "#/components/responses/BadRange" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/TooManyConnections" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v2/status:
    get:
      operationId: status
      summary: The same as /readyz
      responses:
        "200": { $ref: "#/components/responses/Ready" }
        "503": { $ref: "#/components/responses/NotReady" }

  /v1/login:
    post:
      operationId: logIn
      summary: Trade a key's name and secret for tokens
      requestBody:
        required: true
        content:
          application/json:
            schema: &logIn
              type: object
              required: [username, password]
              properties:
                username: { type: string, maxLength: 8192 }
                password: { type: string, maxLength: 8192 }
          application/x-www-form-urlencoded:
            schema: *logIn
      responses:
        "200":
          description: Without `[auth]`, any login succeeds.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Tokens" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "429":
          description: Too many logins with this name from this address have failed.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Error" }
        "400": { $ref: "#/components/responses/Malformed" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "422": { $ref: "#/components/responses/Invalid" }

  /v1/token-refresh:
    post:
      operationId: refreshToken
      summary: Get a new access token
      requestBody:
        required: true
        content:
          application/json:
            schema: &refreshToken
              type: object
              required: [username, refresh_token]
              properties:
                username: { type: string, maxLength: 8192 }
                refresh_token: { type: string, maxLength: 8192 }
          application/x-www-form-urlencoded:
            schema: *refreshToken
      responses:
        "200":
          description: The tokens, without `refresh_token`.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Tokens" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "400": { $ref: "#/components/responses/Malformed" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "422": { $ref: "#/components/responses/Invalid" }

  /v1/token-revoke:
    post:
      operationId: revokeToken
      summary: End a login's tokens, on this replica
      requestBody:
        required: true
        content:
          application/json:
            schema: &revokeToken
              type: object
              required: [refresh_token]
              properties:
                refresh_token: { type: string, maxLength: 8192 }
          application/x-www-form-urlencoded:
            schema: *revokeToken
      responses:
        "204":
          description: The token is revoked, or was not valid.
        "503": { $ref: "#/components/responses/Unavailable" }
        "400": { $ref: "#/components/responses/Malformed" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "422": { $ref: "#/components/responses/Invalid" }

  /api/streams:
    get:
      operationId: listStreams
      summary: List the streams and their offsets
      security: [{ bearer: [stream] }, { basic: [stream] }, { bearer: [query] }, { basic: [query] }, {}]
      responses:
        "200":
          description: The streams, sorted by name.
          content:
            application/json:
              schema:
                type: array
                items: { $ref: "#/components/schemas/Stream" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}:
    parameters:
      - $ref: "#/components/parameters/Stream"
    put:
      operationId: putStream
      summary: Create a stream, grow it, or set its retention, source field or key
      security: [{ bearer: [admin] }, { basic: [admin] }, {}]
      description: On Kafka, only `key`, `version` and `deleted` may be given. What is left out stays as it is. The body beats the query string.
      parameters:
        - name: partitions
          in: query
          schema: { $ref: "#/components/schemas/StreamSettings/properties/partitions" }
        - name: retention
          in: query
          schema: { $ref: "#/components/schemas/StreamSettings/properties/retention" }
        - name: source_field
          in: query
          schema: { $ref: "#/components/schemas/StreamSettings/properties/source_field" }
        - name: key
          in: query
          description: Paths with commas, or `kafka`.
          schema: { type: string }
        - name: version
          in: query
          schema: { $ref: "#/components/schemas/Path" }
        - name: deleted
          in: query
          description: A filter as JSON or in short form, percent-encoded.
          schema: { type: string }
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/StreamSettings" }
      responses:
        "200": { $ref: "#/components/responses/Stream" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/EmbeddedOnly" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: deleteStream
      summary: Drop a stream and its records
      security: [{ bearer: [admin] }, { basic: [admin] }, {}]
      description: Embedded log only. Any option, in the query string or in a body, is 422.
      responses:
        "200":
          description: The stream is gone.
          content:
            application/json:
              schema:
                type: object
                required: [deleted]
                properties:
                  deleted: { $ref: "#/components/schemas/Name" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/EmbeddedOnly" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/events:
    parameters:
      - $ref: "#/components/parameters/Stream"
    get:
      operationId: pageEvents
      summary: A page of events
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      parameters:
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - name: order
          in: query
          description: By partition and offset, or with partitions merged by their running greatest timestamp.
          schema: { type: string, enum: [offset, time], default: offset }
        - name: step
          in: query
          description: A number of offsets, or a duration, to skip ahead after each event.
          schema: { type: string, default: "1", examples: ["1000", 15m] }
        - name: limit
          in: query
          description: The most events. A page also ends at 16 MiB of records.
          schema: { type: integer, minimum: 1, maximum: 10000, default: 100 }
        - name: page
          in: query
          description: The last answer's `next`. It holds the range, `order` and `step`, but not `limit` or `fields`.
          schema: { type: string }
        - $ref: "#/components/parameters/Fields"
      responses:
        "200":
          description: The page.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Page" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: publish
      summary: Append events
      security: [{ bearer: [publish] }, { basic: [publish] }, {}]
      description: |
        One bad event refuses the whole request before anything is written. On Kafka the write
        itself is not atomic: after an error that says how many events were acknowledged, some
        may be stored.

        Each request header `Weir-Header-NAME` becomes the header `NAME`, in lower case, of every
        record.
      parameters:
        - name: partition
          in: query
          description: Where all events go. Without this or a key, partitions take turns.
          schema: { type: integer, minimum: 0 }
        - name: key_field
          in: query
          description: The path of each record's key, which picks the partition as Kafka's Java producer would.
          schema: { $ref: "#/components/schemas/Path" }
        - name: key
          in: query
          description: The key of every record, in the stream's `key_format`. It excludes `key_field`.
          schema: { type: string }
        - name: tombstone
          in: query
          description: Writes a tombstone in place of each event, or one for an empty body with `key`. It needs `key` or `key_field`.
          schema: { type: boolean, default: false }
        - name: time_field
          in: query
          description: The path of each record's timestamp. Without it, the server's time is used.
          schema: { $ref: "#/components/schemas/Path" }
      requestBody:
        description: NDJSON, an array of objects, or objects one after another. Each is stored byte for byte.
        content:
          application/x-ndjson:
            schema: { type: string }
          application/json:
            schema:
              type: [object, array]
              items: { type: object }
      responses:
        "200":
          description: Every event is durable.
          content:
            application/json:
              schema:
                type: object
                required: [accepted]
                properties:
                  accepted: { type: integer, minimum: 0 }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/PublishingOff" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: deleteEvents
      summary: Drop the records before a cut
      security: [{ bearer: [admin] }, { basic: [admin] }, {}]
      description: Embedded log only. `before` is required, in the body or in the query string.
      parameters:
        - name: before
          in: query
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Cut" }
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                before: { $ref: "#/components/schemas/Cut" }
      responses:
        "200": { $ref: "#/components/responses/Stream" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/EmbeddedOnly" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/types:
    parameters:
      - $ref: "#/components/parameters/Stream"
    delete:
      operationId: deleteTypes
      summary: Infer the stream's types anew
      security: [{ bearer: [admin] }, { basic: [admin] }, {}]
      description: Every replica forgets the types that it has found, and reads what the log keeps.
      responses:
        "200":
          description: Field discovery has started again, and has been waited for up to 10 seconds.
          content:
            application/json:
              schema:
                type: object
                required: [record_lag]
                properties:
                  record_lag: { type: integer, minimum: 0 }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/events/{partition}/{offset}:
    parameters:
      - $ref: "#/components/parameters/Stream"
      - $ref: "#/components/parameters/Partition"
      - $ref: "#/components/parameters/Offset"
    get:
      operationId: getEvent
      summary: One event
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      parameters:
        - $ref: "#/components/parameters/Fields"
      responses:
        "200":
          description: The event, and the cuts just before and after it in its partition.
          content:
            application/json:
              schema:
                type: object
                required: [event, head, tail, record_lag]
                properties:
                  event: { $ref: "#/components/schemas/Event" }
                  head: { $ref: "#/components/schemas/Cut" }
                  tail: { $ref: "#/components/schemas/Cut" }
                  record_lag: { $ref: "#/components/schemas/RecordLag" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoEvent" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/events/{partition}/{offset}/similar:
    parameters:
      - $ref: "#/components/parameters/Stream"
      - $ref: "#/components/parameters/Partition"
      - $ref: "#/components/parameters/Offset"
    get:
      operationId: similarEvents
      summary: The events that share most of one's values
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      parameters:
        - name: limit
          in: query
          description: The most events.
          schema: { type: integer, minimum: 1, maximum: 1000, default: 10 }
        - name: window
          in: query
          description: How many of the latest offsets to search. The default and the maximum are `sidecar.similar_window`.
          schema: { type: integer, minimum: 1 }
      responses:
        "200":
          description: The best first.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Similar" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoEvent" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/records/{partition}/{offset}:
    parameters:
      - $ref: "#/components/parameters/Stream"
      - $ref: "#/components/parameters/Partition"
      - $ref: "#/components/parameters/Offset"
    get:
      operationId: getRecord
      summary: One record, whether or not it is an event
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      responses:
        "200":
          description: The record, from the log or the archive.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Record" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoRecord" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/stats:
    parameters:
      - $ref: "#/components/parameters/Stream"
    get:
      operationId: stats
      summary: Exact totals of a range
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      parameters:
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Interval"
      responses:
        "200":
          description: The totals.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Stats" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: statsOfRanges
      summary: Exact totals of one range or several
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      parameters:
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Interval"
      requestBody: { $ref: "#/components/requestBodies/Stats" }
      responses:
        "200":
          description: The totals.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Stats" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/fields:
    parameters:
      - $ref: "#/components/parameters/Stream"
    get:
      operationId: fields
      summary: The distribution of each field's values over a range
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      parameters:
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - name: top
          in: query
          description: How many frequent values to list for each field.
          schema: { type: integer, minimum: 0, maximum: 256, default: 20 }
      responses:
        "200":
          description: One entry for each leaf path.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Fields" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/sources:
    parameters:
      - $ref: "#/components/parameters/Stream"
    get:
      operationId: sources
      summary: What each source contributed to a range
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      description: A stream without a `source_field` is 422.
      parameters:
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
      responses:
        "200":
          description: The largest first.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Sources" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/cut:
    parameters:
      - $ref: "#/components/parameters/Stream"
    get:
      operationId: cut
      summary: The offsets at a time
      security: [{ bearer: [stream] }, { basic: [stream] }, { bearer: [query] }, { basic: [query] }, {}]
      parameters:
        - name: time
          in: query
          required: true
          description: The time.
          schema: { $ref: "#/components/schemas/Time" }
      responses:
        "200":
          description: Each partition's first record stamped at or after the time, or else its end. It may lie in the archive.
          content:
            application/json:
              schema:
                type: object
                required: [cut, record_lag]
                properties:
                  cut: { $ref: "#/components/schemas/Cut" }
                  record_lag: { $ref: "#/components/schemas/RecordLag" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/streams/{stream}/metadata/{key}:
    parameters:
      - $ref: "#/components/parameters/Stream"
      - $ref: "#/components/parameters/Key"
    get:
      operationId: getMetadata
      summary: Read an application's value
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      responses:
        "200":
          description: The JSON, byte for byte as it was put.
          content:
            application/json:
              schema: {}
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoKey" }
        "503": { $ref: "#/components/responses/Unavailable" }
    put:
      operationId: putMetadata
      summary: Store an application's value
      security: [{ bearer: [publish] }, { basic: [publish] }, {}]
      requestBody: { $ref: "#/components/requestBodies/Metadata" }
      responses:
        "200":
          description: The value is durable.
          content:
            application/json:
              schema:
                type: object
                required: [stored]
                properties:
                  stored: { type: string }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: deleteMetadata
      summary: Remove an application's value
      security: [{ bearer: [publish] }, { basic: [publish] }, {}]
      responses:
        "200":
          description: The value is gone.
          content:
            application/json:
              schema:
                type: object
                required: [deleted]
                properties:
                  deleted: { type: string }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoKey" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/schema:
    post:
      operationId: schema
      summary: Each table's columns
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      requestBody: { $ref: "#/components/requestBodies/Schema" }
      responses:
        "200":
          description: The columns, by stream.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Tables" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "501": { $ref: "#/components/responses/NoSql" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/query:
    post:
      operationId: query
      summary: Run a SQL query
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      requestBody: { $ref: "#/components/requestBodies/Query" }
      responses:
        "200": { $ref: "#/components/responses/Rows" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/QueriesBusy" }
        "500": { $ref: "#/components/responses/EngineFailed" }
        "501": { $ref: "#/components/responses/NoSql" }
        "503": { $ref: "#/components/responses/Unavailable" }
        "504": { $ref: "#/components/responses/Deadline" }

  /api/enrich:
    post:
      operationId: enrich
      summary: Rewrite a query to read only the offsets that may match
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      requestBody: { $ref: "#/components/requestBodies/Enrich" }
      responses:
        "200":
          description: The two texts, which are the same if no index is of use.
          content:
            application/json:
              schema:
                type: object
                required: [originalSql, enrichedSql]
                properties:
                  originalSql: { type: string }
                  enrichedSql: { type: string }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "429": { $ref: "#/components/responses/QueriesBusy" }
        "500": { $ref: "#/components/responses/EngineFailed" }
        "501": { $ref: "#/components/responses/NoSql" }
        "503": { $ref: "#/components/responses/Unavailable" }
        "504": { $ref: "#/components/responses/Deadline" }

  /api/index:
    get:
      operationId: listIndexes
      summary: List the indexes
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      responses:
        "200":
          description: The indexes, by topic.
          content:
            application/json:
              schema:
                type: array
                items: { $ref: "#/components/schemas/Index" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }
    put:
      operationId: putIndex
      summary: Create an index, and wait for it
      security: [{ bearer: [admin] }, { basic: [admin] }, {}]
      description: Idempotent.
      requestBody: { $ref: "#/components/requestBodies/Index" }
      responses:
        "200":
          description: The index exists. It has reached the log's end as of the call, or `wait` is over and it builds on.
          content:
            application/json:
              schema:
                type: object
                required: [record_lag]
                properties:
                  record_lag: { $ref: "#/components/schemas/RecordLag" }
                  warning: { type: string, description: No event has the field so far. }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "501": { $ref: "#/components/responses/NoSql" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: indexLag
      summary: How far an index is behind
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      requestBody: { $ref: "#/components/requestBodies/Index" }
      responses:
        "200":
          description: The lag.
          content:
            application/json:
              schema:
                type: object
                required: [record_lag]
                properties:
                  record_lag: { $ref: "#/components/schemas/RecordLag" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoIndex" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: deleteIndex
      summary: Drop an index
      security: [{ bearer: [admin] }, { basic: [admin] }, {}]
      description: One that is declared in config is 422.
      requestBody: { $ref: "#/components/requestBodies/Index" }
      responses:
        "200":
          description: The index is gone.
          content:
            application/json:
              schema:
                type: object
                required: [deleted]
                properties:
                  deleted: { $ref: "#/components/schemas/IndexName" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NoIndex" }
        "408": { $ref: "#/components/responses/BodyTimeout" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Encoded" }
        "422": { $ref: "#/components/responses/Invalid" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/access:
    get:
      operationId: access
      summary: Who the caller is, and what they may do
      security: [{ bearer: [] }, { basic: [] }, {}]
      description: Credentials are optional, but must be right.
      responses:
        "200":
          description: The caller.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Access" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /healthz:
    get:
      operationId: alive
      summary: Whether the process answers
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Health" }

  /readyz:
    get:
      operationId: ready
      summary: Whether streams can be served
      responses:
        "200": { $ref: "#/components/responses/Ready" }
        "503": { $ref: "#/components/responses/NotReady" }

  /metrics:
    get:
      operationId: metrics
      summary: Metrics
      security: [{ bearer: [query] }, { basic: [query] }, {}]
      description: The caller must be granted all streams. With `metrics_listen`, the route is only at that address, and needs no credentials.
      responses:
        "200":
          description: Prometheus's text format, version 0.0.4.
          content:
            text/plain:
              schema: { type: string }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/MetricsElsewhere" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /openapi.yaml:
    get:
      operationId: openapi
      summary: This document
      responses:
        "200":
          description: OpenAPI 3.1.
          content:
            application/yaml: {}

  /:
    get:
      operationId: home
      summary: The web console
      responses:
        "200":
          description: The page.
          content:
            text/html:
              schema: { type: string }

  /console/{file}:
    get:
      operationId: consoleFile
      summary: One of the console's files
      parameters:
        - name: file
          in: path
          required: true
          schema: { type: string, examples: [main.js] }
      responses:
        "200":
          description: The file.
          content:
            text/html: {}
            text/css: {}
            text/javascript: {}
            image/svg+xml: {}
        "400": { $ref: "#/components/responses/Malformed" }
        "404": { $ref: "#/components/responses/NoFile" }

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: A key's secret, a key as `NAME:SECRET`, an `access_token` from `/v1/login`, or a JWT.
    basic:
      type: http
      scheme: basic
      description: A key's name and secret.
    accessToken:
      type: apiKey
      in: query
      name: access_token
      description: As `bearer`, for a browser's `EventSource` or a link. An `Authorization` header beats it.

  parameters:
    Stream:
      name: stream
      in: path
      required: true
      schema: { $ref: "#/components/schemas/Name" }
    Partition:
      name: partition
      in: path
      required: true
      schema: { type: integer, minimum: 0 }
    Offset:
      name: offset
      in: path
      required: true
      schema: { type: integer, format: int64, minimum: 0 }
    Key:
      name: key
      in: path
      required: true
      description: At most 256 bytes.
      schema: { type: string }
    Since:
      name: since
      in: query
      description: Starts the range at this time's cut.
      schema: { $ref: "#/components/schemas/Time" }
    Until:
      name: until
      in: query
      description: Ends the range at this time's cut. `now` is the log's end.
      schema: { $ref: "#/components/schemas/Time" }
    From:
      name: from
      in: query
      description: Starts the range at this cut. A partition that it omits runs from its start.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Cut" }
    To:
      name: to
      in: query
      description: Ends the range at this cut. A partition that it omits runs to its end, or is left out if `from` is given and omits it too.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Cut" }
    Interval:
      name: interval
      in: query
      description: A duration. It adds a `timeline`.
      schema: { type: string, examples: [1h] }
    Fields:
      name: fields
      in: query
      description: Repeats, or takes commas.
      schema: { $ref: "#/components/schemas/Options/properties/fields" }
    Filters:
      name: filters
      in: query
      description: Repeats. Each is a filter as JSON or in short form, percent-encoded.
      schema:
        type: array
        items: { type: string, examples: ["is_part_of.identifier=enwiki"] }
    ListLimit:
      name: limit
      in: query
      schema: { $ref: "#/components/schemas/ListOptions/properties/limit" }
    ListFormat:
      name: format
      in: query
      schema: { $ref: "#/components/schemas/ListOptions/properties/format" }
    Date:
      name: date
      in: path
      required: true
      description: In UTC.
      schema: { type: string, format: date, examples: ["2026-01-02"] }
    Hour:
      name: hour
      in: path
      required: true
      description: The hour's start, in UTC.
      schema: { type: string, pattern: "^([01]?[0-9]|2[0-3])$", examples: ["05"] }
    Id:
      name: id
      in: path
      required: true
      description: "`WIKI_namespace_N`, from `is_part_of.identifier` and `namespace.identifier`."
      schema: { type: string, minLength: 1, examples: [enwiki_namespace_0] }
    Chunk:
      name: chunk
      in: path
      required: true
      description: Its number from 0, or its name, `ID_chunk_N`.
      schema: { type: string, minLength: 1, examples: ["0"] }
    Range:
      name: Range
      in: header
      description: One range of bytes. An end past the file's is clamped. Several ranges, or a malformed one, get the whole file.
      schema: { type: string, examples: ["bytes=0-1023"] }
    IfRange:
      name: If-Range
      in: header
      description: An earlier `ETag`, with or without its quotes, or `Last-Modified`. If it is not the file's, `Range` is ignored.
      schema: { type: string }

  requestBodies:
    LookUp:
      description: Beats the query string, option by option.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/LookUpOptions" }
    List:
      description: Beats the query string, option by option.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/ListOptions" }
    Options:
      description: Beats the query string, option by option. It may be empty or `null`.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Options" }
          example:
            since: "-15m"
            fields: [name, version.editor.name]
            filters: [{ field: in_language.identifier, value: en }]
    Stats:
      description: Beats the query string. `ranges` excludes `since`, `until`, `from` and `to`.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              since: { $ref: "#/components/schemas/Time" }
              until: { $ref: "#/components/schemas/Time" }
              from: { $ref: "#/components/schemas/Cut" }
              to: { $ref: "#/components/schemas/Cut" }
              interval: { type: string }
              ranges:
                description: A record counts once for each range that holds it.
                type: array
                maxItems: 1000
                items:
                  type: object
                  additionalProperties: false
                  properties:
                    since: { $ref: "#/components/schemas/Time" }
                    until: { $ref: "#/components/schemas/Time" }
                    from: { $ref: "#/components/schemas/Cut" }
                    to: { $ref: "#/components/schemas/Cut" }
    Metadata:
      description: Any JSON value, up to `limits.request`.
      required: true
      content:
        application/json:
          schema: {}
    Schema:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              set: { $ref: "#/components/schemas/Set" }
    Query:
      description: The members may stand in the query string instead.
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [sql]
            properties:
              sql: { type: string, examples: [SELECT name FROM articles LIMIT 10] }
              set: { $ref: "#/components/schemas/Set" }
              index:
                description: Whether indexes may be used. It never changes the rows.
                type: boolean
                default: true
              tombstones:
                description: Whether tombstones have rows, in which `kafka_tombstone` is true.
                type: boolean
                default: false
              params:
                description: The values of the placeholders. A list serves `?` and `$1`, and an object `$name` and `:name`.
                type: [array, object]
              types:
                description: Whether JSON and NDJSON start with the columns and their types.
                type: boolean
                default: false
              escape_formulas:
                description: Whether CSV has a `'` before text that a spreadsheet would run.
                type: boolean
                default: true
    Enrich:
      description: The members may stand in the query string instead. The result holds on every set, so `set` only says whose columns are known, and is `MERGED` by default, or `HOT` while an archive is away.
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [sql]
            properties:
              sql: { type: string }
              set: { $ref: "#/components/schemas/Set" }
    Index:
      description: The members may stand in the query string instead.
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [topic, field]
            properties:
              topic:
                description: A stream's name, or its topic's.
                type: string
              field: { $ref: "#/components/schemas/Path" }
              transformerFunction:
                description: A deterministic scalar SQL expression over `$field`.
                type: [string, "null"]
                examples: [UPPER(TRIM($field))]
              wait:
                description: The most seconds that `PUT` waits for the index.
                type: number
                minimum: 0
                maximum: 3600
                default: 30

  headers:
    RetryAfter:
      description: Seconds to wait.
      required: true
      schema: { type: integer, examples: [2] }
    ETag:
      description: The file's MD5, in quotes.
      required: true
      schema: { type: string }
    LastModified:
      description: The end of the hour, or the snapshot's time.
      required: true
      schema: { type: string }
    AcceptRanges:
      required: true
      schema: { type: string, const: bytes }
    ContentLength:
      required: true
      schema: { type: integer, format: int64, minimum: 0 }
    ContentDisposition:
      required: true
      schema: { type: string, examples: ['attachment; filename="enwiki_namespace_0.tar.gz"'] }

  responses:
    Events:
      description: |
        Events until `until` or `limit`, or else for as long as the client reads. The format is
        NDJSON if `format`, or else `Accept`, asks for it, and otherwise SSE.

        An SSE request with control on also gets 200 in place of 429 and 503. That response has no
        `Weir-*` headers, and holds only a comment with the cause and a `retry:` line.
      headers:
        Weir-Start-Offsets:
          description: The cut at which the response starts. Absent with `compact`.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Cut" }
        Weir-Identity:
          description: Only with the option `identity`, whose value it is in the next request.
          schema: { type: string }
        Weir-Looked-Back-To:
          description: Only if `limits.lookback` ended the search for `last` early. No matching event after this time is missing.
          schema: { type: string, format: date-time }
        Weir-Gap-Count:
          description: How many gaps there are at the start. Absent if none.
          schema: { type: integer, minimum: 1 }
        Weir-Gaps:
          description: The first ten of those gaps.
          content:
            application/json:
              schema:
                type: array
                maxItems: 10
                items: { $ref: "#/components/schemas/Gap" }
        Content-Encoding:
          description: Only with `compress`. At `limits.compressors`, only gzip, and only without `until` and `limit`.
          schema: { type: string, enum: [zstd, gzip] }
        Cache-Control:
          schema: { type: string, const: no-cache }
        X-Accel-Buffering:
          schema: { type: string, const: "no" }
        Connection:
          schema: { type: string, const: close }
      content:
        text/event-stream:
          schema:
            type: object
            required: [event, data, id]
            properties:
              event: { enum: [message, position, gap, end] }
              data: { type: string }
              id: { type: string }
            description: |
              Frames of `event`, `data` and `id` lines, where `id` is a cursor. The data of
              `message` is an `Event`. With control on there are also `position` (`{"behind": N}`),
              `gap` (a list of `Gap`) and `end` (`{"events": N}`), and only `end` means that the
              response is complete. The first `position` has `looked_back_to` where the response
              has `Weir-Looked-Back-To`. The heartbeat is the line `:`.
        application/x-ndjson:
          schema:
            description: |
              One of these a line. The heartbeat is a space. Over HTTP/1.1 the body ends cleanly
              only at `until` or `limit`, and is otherwise aborted.
            $ref: "#/components/schemas/Event"
    Current:
      description: The matching current events, newest first.
      content:
        application/json:
          schema:
            type: array
            minItems: 1
            maxItems: 10
            items: { $ref: "#/components/schemas/Event" }
        application/x-ndjson:
          schema:
            description: One of these a line.
            $ref: "#/components/schemas/Event"
    Exports:
      description: The metadata of each file that matches. No file is built for this.
      content:
        application/json:
          schema:
            type: array
            items: { $ref: "#/components/schemas/Export" }
        application/x-ndjson:
          schema:
            description: One of these a line.
            $ref: "#/components/schemas/Export"
    Export:
      description: The file's metadata. If no replica has built the file, the request starts that, and waits for it up to `timeouts.outage`.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Export" }
    Download:
      description: |
        A gzipped tar of members `ID_N.ndjson`, the same byte for byte on every replica. If this
        replica lacks the file, the answer waits until it is built, for `HEAD` too. A file over
        `export.cache` is 422.
      headers:
        ETag: { $ref: "#/components/headers/ETag" }
        Last-Modified: { $ref: "#/components/headers/LastModified" }
        Accept-Ranges: { $ref: "#/components/headers/AcceptRanges" }
        Content-Length: { $ref: "#/components/headers/ContentLength" }
        Content-Disposition: { $ref: "#/components/headers/ContentDisposition" }
      content:
        application/gzip: {}
    DownloadPart:
      description: The bytes that `Range` asks for.
      headers:
        ETag: { $ref: "#/components/headers/ETag" }
        Last-Modified: { $ref: "#/components/headers/LastModified" }
        Accept-Ranges: { $ref: "#/components/headers/AcceptRanges" }
        Content-Length: { $ref: "#/components/headers/ContentLength" }
        Content-Disposition: { $ref: "#/components/headers/ContentDisposition" }
        Content-Range:
          required: true
          schema: { type: string, examples: [bytes 0-1023/4096] }
      content:
        application/gzip: {}
    Rows:
      description: |
        The rows, as `Accept` asks, and by default as a JSON array. A failure after the first rows
        aborts the body. With `EMIT CHANGES` the response stays open, and NDJSON takes the array's place.
      headers:
        Weir-Records-Planned:
          description: How many offsets the query's scans set out to read.
          required: true
          schema: { type: integer, format: int64, minimum: 0 }
        Weir-Records-Undecodable:
          description: How many records that cannot be decoded the query had met when its first row was sent. Absent if none.
          schema: { type: integer, format: int64, minimum: 1 }
        Content-Encoding:
          description: As `Accept-Encoding` asks, unless `limits.compressors` is reached.
          schema: { type: string, enum: [gzip, zstd] }
        Weir-Emit-Changes:
          description: Only with `EMIT CHANGES`.
          schema: { type: string, const: "true" }
      content:
        application/json:
          schema:
            oneOf:
              - type: array
                items: { type: object }
              - description: With `types`.
                type: object
                required: [columns, rows]
                properties:
                  columns:
                    type: array
                    items:
                      type: object
                      required: [name, type]
                      properties:
                        name: { type: string }
                        type: { type: string }
                  rows:
                    type: array
                    items: { type: object }
        application/x-ndjson:
          schema:
            description: One of these a line. With `types`, the first has `columns`. With `EMIT CHANGES`, the heartbeat is a space.
            type: object
        application/vnd.apache.arrow.stream:
          schema: { type: string, format: binary }
        text/csv:
          schema: { type: string }
    Ended:
      description: "`Last-Event-ID` is the id of an `end` event. This stops a browser from reconnecting."
    Stream:
      description: The stream as it is now.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Stream" }
    Ready:
      description: At least one stream can be served, or there are none.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Health" }
    NotReady:
      description: No stream can be served, or weir is shutting down.
      headers:
        Retry-After: { $ref: "#/components/headers/RetryAfter" }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Health" }
    Malformed:
      description: Malformed JSON, text that is not UTF-8, or a body that broke off.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Unauthorized:
      description: The credentials are missing, unknown, malformed or expired.
      headers:
        WWW-Authenticate:
          required: true
          schema: { type: string, const: Bearer realm="weir" }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Forbidden:
      description: The caller lacks the scope, or is a page on an origin that `cors_origins` does not name.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    EmbeddedOnly:
      description: As `Forbidden`, or another stream of the topic is not granted, or the log is Kafka, whose topics weir does not manage.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    PublishingOff:
      description: As `Forbidden`, or the log is Kafka and `kafka.allow_publish` is not set.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NotFound:
      description: There is no such stream, or the caller is not granted it.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoEvent:
      description: There is no such stream or partition, or no event at that offset.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoRecord:
      description: There is no such stream or partition, no record is kept at that offset, or the stream hides it.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoCurrentEvent:
      description: There is no such stream, or no current event with that name that matches the filters.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoExport:
      description: |
        The caller has no stream `articles`; the hour is not over or not wholly kept; there is no such
        file, or its metadata fails the filters; or this replica cannot build it with the bytes that
        it first had.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoKey:
      description: There is no such stream or key.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoIndex:
      description: There is no such stream or index.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoFile:
      description: The console has no such file.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    MetricsElsewhere:
      description: "`metrics_listen` is set."
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    BodyTimeout:
      description: The body did not arrive within `timeouts.body`.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Gaps:
      description: With `strict`, the response cannot start where it was asked to. `gaps` lists why.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    TooLarge:
      description: The body, an event in it, the number of events, or the stream's metadata is over a limit.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Encoded:
      description: The request has a `Content-Encoding`. Bodies must be uncompressed.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    BadRange:
      description: The range has none of the file's bytes.
      headers:
        Content-Range:
          required: true
          schema: { type: string, examples: ["bytes */4096"] }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Invalid:
      description: The request is well-formed but wrong. The message names the member or value.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    TooManyConnections:
      description: The identity, or without one the address, has as many connections open on this replica as it may.
      headers:
        Retry-After: { $ref: "#/components/headers/RetryAfter" }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Busy:
      description: Other publish requests have filled their share of the memory budget.
      headers:
        Retry-After: { $ref: "#/components/headers/RetryAfter" }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    QueriesBusy:
      description: "The caller's connection cap, `sql.queued` or `sql.following` is reached, or the query's turn did not come within `sql.timeout`."
      headers:
        Retry-After: { $ref: "#/components/headers/RetryAfter" }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    EngineFailed:
      description: The SQL worker could not be started, or failed.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoSql:
      description: weir was built without the `sql` feature, which queries and transformers need.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Deadline:
      description: The query had no row within `sql.timeout`.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Unavailable:
      description: A temporary error. The log, the archive, the schema registry or the tokens' issuer is away, the topic is missing, the current state is behind, all connections are taken, or weir is shutting down.
      headers:
        Retry-After: { $ref: "#/components/headers/RetryAfter" }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }

  schemas:
    Options:
      description: |
        A partition starts at the first that applies of `Last-Event-ID`, `cursor`, `offsets`, a map
        of times and the single `since`, and otherwise at the log's end. weir also takes null for an
        absent option, and strings for numbers and booleans.
      type: [object, "null"]
      additionalProperties: false
      properties:
        parts:
          description: The tenths of the stream to read. Absent or empty means all.
          type: array
          items: { type: integer, minimum: 0, maximum: 9 }
        offsets:
          description: The first offset wanted in each partition, inclusive.
          $ref: "#/components/schemas/Cut"
        since:
          description: Starts a partition at its first record stamped at or after the time, or else at its end.
          oneOf:
            - $ref: "#/components/schemas/Time"
            - $ref: "#/components/schemas/Times"
        since_per_partition:
          description: As the map form of `since`, whose entries it overrides.
          $ref: "#/components/schemas/Times"
        cursor:
          description: The `id` of an earlier SSE event, from this stream and covering the parts asked for.
          type: string
        until:
          description: Ends the response at this time's cut, fixed on arrival. `now` is the log's end.
          $ref: "#/components/schemas/Time"
        limit:
          description: Ends the response after this many events.
          type: integer
          format: int64
          minimum: 0
        fields:
          description: The paths to keep, besides the tags in `event`. A path may end with `.*`.
          type: array
          items: { $ref: "#/components/schemas/Path" }
        filters:
          description: All must hold, but several `eq` filters on one field mean any of them.
          type: array
          items: { $ref: "#/components/schemas/Filter" }
        identity:
          description: For clients that resume by `offsets`. `any` at first, and then the last response's `Weir-Identity`, by which weir finds that the topic was recreated or truncated.
          type: string
          examples: [any]
        strict:
          description: Answers 409, or aborts the response, instead of continuing over a gap. The default is the stream's `strict` in config, or else false.
          type: boolean
        compress:
          description: Compresses the response with zstd or gzip, as `Accept-Encoding` allows.
          type: boolean
          default: false
        control:
          description: Sends SSE control events. The default is true for a `GET` without a body, and otherwise false.
          type: boolean
        compact:
          description: For topics with many partitions. Leaves out `Weir-Start-Offsets`. In SSE, only control events have an id, so `control` is on; resume with the last id as `cursor`, and the `offsets` reached since.
          type: boolean
          default: false
        include:
          description: |
            `key` and `headers` add `event.kafka_key` and `event.kafka_headers`. `tombstones` sends
            records without a value. `removals` sends an event that fails the filters as its key and
            version, with `event.type` `filtered-out`, and needs a stream with a key.
          type: array
          items: { type: string, enum: [key, headers, tombstones, removals] }
        latest:
          description: Leaves out each update that is not its key's current event at `until`, or else at the log's end on arrival. It needs a stream with a key.
          type: boolean
          default: false
        order:
          description: "`time` merges by timestamp what the partitions held on arrival, each still in offset order."
          type: string
          enum: [offset, time]
          default: offset
        last:
          description: Starts with the newest so many events that would be sent, in order of time. It looks back no further than `since` and `limits.lookback`, and is ignored with a cursor and for partitions in `offsets`.
          type: integer
          format: int64
          minimum: 0
        format:
          description: Beats `Accept`.
          type: string
          enum: [sse, ndjson]

    LookUpOptions:
      type: [object, "null"]
      additionalProperties: false
      properties:
        fields: { $ref: "#/components/schemas/Options/properties/fields" }
        filters: { $ref: "#/components/schemas/Options/properties/filters" }
        limit: { description: The most events., type: integer, minimum: 1, maximum: 10, default: 3 }
        format: { $ref: "#/components/schemas/ListOptions/properties/format" }
        include:
          type: array
          items: { type: string, enum: [key, headers] }

    ListOptions:
      description: "`fields` and `filters` apply to the metadata, not to the files' events."
      type: [object, "null"]
      additionalProperties: false
      properties:
        fields: { $ref: "#/components/schemas/Options/properties/fields" }
        filters: { $ref: "#/components/schemas/Options/properties/filters" }
        limit: { description: The most entries of a list., type: integer, format: int64, minimum: 0 }
        format: { description: "The form of a list. It beats `Accept`.", type: string, enum: [json, ndjson] }

    Filter:
      oneOf:
        - $ref: "#/components/schemas/Condition"
        - description: The short form, a path, one of `=` `==` `!=` `<` `<=` `>` `>=` `^=` `*=` `~=`, and a value.
          type: string
        - description: At least one must hold.
          type: object
          additionalProperties: false
          required: [any]
          properties:
            any:
              type: array
              minItems: 1
              items: { $ref: "#/components/schemas/Filter" }
        - description: Each must hold, also several `eq` on one field.
          type: object
          additionalProperties: false
          required: [all]
          properties:
            all:
              type: array
              minItems: 1
              items: { $ref: "#/components/schemas/Filter" }

    Condition:
      type: object
      additionalProperties: false
      required: [field]
      properties:
        field: { $ref: "#/components/schemas/Path" }
        op:
          description: A request may have 16 with `matches`, each of up to 4,096 bytes of regular expression.
          type: string
          enum: [eq, ne, lt, lte, gt, gte, prefix, contains, matches, exists]
          default: eq
        value:
          description: A list is for `eq`, `ne`, `prefix`, `contains` and `matches`. `exists` takes a boolean or no value; the other ops need one.
          type: [string, number, boolean, array]
          minItems: 1
          items:
            type: [string, number, boolean]
        ignore_case:
          description: For the ops that take a list.
          type: boolean
          default: false

    Path:
      description: Member names joined by dots, at most 1,024 bytes. It also finds names that hold dots. A name in backticks is exactly one name.
      type: string
      examples: [version.editor.name]

    Time:
      description: |
        RFC 3339, also with a space for `T` or without a zone (UTC); a date; `now`, `today` or
        `yesterday`; a span back from now; or an epoch number in seconds, milliseconds, microseconds
        or nanoseconds, told by its size. It may be at most five minutes ahead.
      type: [string, number]
      examples: ["2026-01-02T03:04:05Z", "2026-01-02", "-2h", 1767323045]

    Times:
      description: A time for each partition.
      type: object
      propertyNames: { pattern: "^[0-9]+$" }
      additionalProperties: { $ref: "#/components/schemas/Time" }

    Cut:
      description: An offset for each partition. It marks the place just before those offsets.
      type: object
      propertyNames: { pattern: "^[0-9]+$" }
      additionalProperties: { type: integer, format: int64, minimum: 0 }
      examples: [{ "0": 12, "1": 40 }]

    Event:
      description: The stored object, or what `fields` keeps of it, with three tags in `event`.
      type: object
      required: [event]
      properties:
        event:
          type: object
          required: [partition, offset, date_published]
          properties:
            partition: { type: integer, minimum: 0 }
            offset: { type: integer, format: int64, minimum: 0 }
            date_published:
              description: The record's timestamp in the log, in UTC with milliseconds.
              type: string
              format: date-time
            value:
              description: The stored `event` member, if that was neither an object nor null.
            type:
              description: As stored, except that a tombstone has `delete` and a removal `filtered-out`.
            is_delete:
              description: True in the removal of a delete.
            kafka_key:
              description: The record's key, if asked for, and always in a tombstone. A string, null, or any JSON if the schema registry decodes it.
            kafka_headers:
              description: The record's headers, if asked for, in the form of `Headers`.

    Headers:
      description: The last value of each name, as text, as `0x` and hex if it is not UTF-8, or null.
      type: object
      additionalProperties: { type: [string, "null"] }

    Record:
      description: On a stream with `filters` in config, a record that cannot be decoded has no `key`, `headers` or `value_base64`.
      type: object
      required: [partition, offset, timestamp]
      properties:
        partition: { type: integer, minimum: 0 }
        offset: { type: integer, format: int64, minimum: 0 }
        timestamp: { type: string, format: date-time }
        key:
          description: As `event.kafka_key`.
        headers: { $ref: "#/components/schemas/Headers" }
        value_base64:
          description: Null for a tombstone. Of a value that the schema registry decodes, its JSON.
          type: [string, "null"]
        problem:
          description: Present if the record is no event.
          type: string

    Export:
      description: The metadata of a batch, a snapshot or a chunk, or what `fields` keeps of it.
      type: object
      properties:
        identifier: { type: string, examples: [enwiki_namespace_0] }
        version:
          description: The file's MD5. Absent until a replica has built the file.
          type: string
        date_modified:
          description: The end of the hour, or the snapshot's time.
          type: string
          format: date-time
        is_part_of:
          type: object
          properties:
            identifier: { type: string }
        in_language:
          type: object
          properties:
            identifier: { type: string, description: Empty if no event has one. }
        namespace:
          type: object
          properties:
            identifier: { type: integer, format: int64 }
        size:
          description: Of the compressed file. Absent where `version` is.
          type: object
          properties:
            value: { type: number }
            unit_text: { type: string, const: MB }
        chunks:
          description: Only for a whole snapshot.
          type: array
          items: { type: string, examples: [enwiki_namespace_0_chunk_0] }
        offsets:
          description: Where the batch or the snapshot ends. `/v2/articles` goes on from it as `offsets`.
          $ref: "#/components/schemas/Cut"

    Gap:
      type: object
      required: [partition, reason, from, to]
      properties:
        partition: { type: integer, minimum: 0 }
        reason: { type: string, enum: [expired, ahead, recreated, truncated, skipped] }
        from:
          description: The offset asked for, or the partition's end for `ahead`, or where reading goes back to for `truncated`. Null for a time and for `recreated`.
          type: [integer, "null"]
          format: int64
        to:
          description: Where reading goes on, except for `truncated`, where it is the offset asked for.
          type: integer
          format: int64

    Name:
      description: A stream's name. It is neither `status` nor dots alone.
      type: string
      pattern: "^[A-Za-z0-9._-]{1,200}$"
      examples: [articles]

    Stream:
      type: object
      required: [name, topic, partitions, start, end]
      properties:
        name: { $ref: "#/components/schemas/Name" }
        topic: { type: string }
        partitions: { type: integer, minimum: 0 }
        start:
          description: The oldest offsets that the log keeps.
          $ref: "#/components/schemas/Cut"
        end:
          description: The next offsets to be written.
          $ref: "#/components/schemas/Cut"
        error:
          description: Present if the topic is missing. There are then no partitions, `clients` or `archive`.
          type: string
        clients:
          description: The open `/v2` responses on this replica.
          type: integer
          minimum: 0
        archive: { $ref: "#/components/schemas/Archive" }
        state:
          description: Present if the stream has a key.
          type: object
          required: [key, version, deleted, record_lag]
          properties:
            key:
              description: "`kafka` shows as `event.kafka_key`."
              type: array
              items: { $ref: "#/components/schemas/Path" }
            version: { type: [string, "null"] }
            deleted:
              description: As it was given, or null.
              type: [string, object, array, "null"]
            record_lag: { $ref: "#/components/schemas/RecordLag" }
        unreadable:
          description: Offsets that this replica has found the log unable to serve. Absent if none.
          type: array
          items:
            type: object
            required: [partition, from, to, cause]
            properties:
              partition: { type: integer, minimum: 0 }
              from: { type: integer, format: int64, minimum: 0 }
              to: { description: Exclusive., type: integer, format: int64, minimum: 0 }
              cause: { type: string }
        undecodable:
          description: The last record that this replica could not decode, if it has met any since it started.
          type: object
          required: [partition, offset, kind, cause]
          properties:
            partition: { type: integer, minimum: 0 }
            offset: { type: integer, format: int64, minimum: 0 }
            kind: { enum: [no_registry, unknown_schema, bad_schema, bad_payload, too_deep, too_large, not_json] }
            cause: { type: string }

    Tokens:
      type: object
      required: [id_token, access_token, expires_in]
      properties:
        id_token: { type: string, description: It opens nothing. }
        access_token: { type: string }
        refresh_token: { type: string, description: It lasts 30 days. }
        expires_in: { type: integer, description: The seconds that the access token lasts. }

    Archive:
      description: Present if the stream is archived. Until the archive has answered, it has only `error`.
      type: object
      properties:
        table: { type: string, examples: [weir.articles] }
        start:
          description: The oldest offsets archived.
          $ref: "#/components/schemas/Cut"
        end:
          description: The next offsets to be archived.
          $ref: "#/components/schemas/Cut"
        record_lag: { $ref: "#/components/schemas/RecordLag" }
        bytes:
          description: The size of the table's data files.
          type: integer
          format: int64
          minimum: 0
        files: { type: integer, minimum: 0 }
        error:
          description: Present while the archive is in trouble. The other members are then what was last known.
          type: string

    Access:
      type: object
      required: [identity, scopes, asks_for_key]
      properties:
        identity:
          description: The key's name or the token's subject. Null without credentials.
          type: [string, "null"]
        scopes:
          type: array
          items: { type: string, enum: [stream, query, publish, admin] }
        asks_for_key:
          description: Whether keys or JWTs are configured.
          type: boolean

    StreamSettings:
      type: object
      additionalProperties: false
      properties:
        partitions:
          description: 50 for a new stream. It can only grow, up to `limits.partitions`.
          type: integer
          minimum: 1
        retention:
          description: A duration, or `none`, which a new stream has.
          type: string
          examples: [48h, none]
        source_field:
          description: The path by which `sources` groups events. It must not contradict config.
          $ref: "#/components/schemas/Path"
        key:
          description: The paths that identify an event, or `kafka` for the record's key. `[]` turns the current state off. This, `version` and `deleted` must not contradict config.
          type: [array, string]
          maxItems: 16
          items: { $ref: "#/components/schemas/Path" }
        version:
          description: The path of an event's version. `""` removes it.
          type: string
        deleted:
          description: The filter, or the list of filters, that a delete matches. `[]` removes it.
          oneOf:
            - $ref: "#/components/schemas/Filter"
            - type: array
              items: { $ref: "#/components/schemas/Filter" }

    Set:
      description: In any letter case. `HOT` is what the log keeps, `COLD` what the archive holds, and `MERGED` or `UNIFIED` each record of either once. Without an archive, `COLD` is empty.
      type: string
      default: HOT
      examples: [HOT, COLD, MERGED, UNIFIED]

    Tables:
      type: object
      additionalProperties:
        type: array
        items:
          type: object
          required: [col_name, data_type, comment]
          properties:
            col_name: { type: string }
            data_type: { type: string, examples: [bigint, "array<struct<name:string>>"] }
            comment: { type: string, const: "" }

    IndexName:
      type: object
      required: [topic, field, transformerFunction]
      properties:
        topic: { $ref: "#/components/schemas/Name" }
        field: { $ref: "#/components/schemas/Path" }
        transformerFunction: { type: [string, "null"] }

    Index:
      $ref: "#/components/schemas/IndexName"
      required: [record_lag, bytes, in_config]
      properties:
        record_lag:
          description: Null while the topic is away.
          type: [integer, "null"]
        bytes:
          description: The size before compression.
          type: integer
        in_config:
          description: Whether config declares it, so that it cannot be dropped over HTTP.
          type: boolean

    RecordLag:
      description: How many offsets the answer, the index, the state or the archive does not reflect yet.
      type: integer
      format: int64
      minimum: 0

    Totals:
      type: object
      required: [records, bytes, opaque, first_time, last_time]
      properties:
        records: { type: integer, format: int64, minimum: 0 }
        bytes:
          description: The size of the records' values.
          type: integer
        opaque:
          description: The records that are no events.
          type: integer
        first_time: { type: [string, "null"], format: date-time }
        last_time: { type: [string, "null"], format: date-time }

    Stats:
      description: "`from` and `to` are present if one range was asked for."
      $ref: "#/components/schemas/Totals"
      required: [partitions, record_lag]
      properties:
        partitions:
          type: object
          additionalProperties: { $ref: "#/components/schemas/Totals" }
        timeline:
          description: With `interval`, the intervals that hold a record.
          type: array
          maxItems: 10000
          items:
            type: object
            required: [time, records, bytes, opaque]
            properties:
              time: { type: string, format: date-time }
              records: { type: integer, format: int64, minimum: 0 }
              bytes: { type: integer, format: int64, minimum: 0 }
              opaque: { type: integer, format: int64, minimum: 0 }
        from: { $ref: "#/components/schemas/Cut" }
        to: { $ref: "#/components/schemas/Cut" }
        record_lag: { $ref: "#/components/schemas/RecordLag" }

    Fields:
      description: "`from` and `to` are the range covered, which may be rounded out to whole blocks."
      type: object
      required: [fields, events, truncated, from, to, record_lag]
      properties:
        fields:
          type: array
          items: { $ref: "#/components/schemas/Field" }
        events: { type: integer, format: int64, minimum: 0 }
        truncated:
          description: Whether paths were left out, for being too many.
          type: boolean
        from: { $ref: "#/components/schemas/Cut" }
        to: { $ref: "#/components/schemas/Cut" }
        record_lag: { $ref: "#/components/schemas/RecordLag" }

    Field:
      description: Of long text, only `count` and `length` are known.
      type: object
      required: [path, type, count, distinct, min, max, top, quantiles]
      properties:
        path: { $ref: "#/components/schemas/Path" }
        type: { type: string, enum: [string, bigint, double, boolean] }
        count:
          description: The events that have the field.
          type: integer
        distinct: { type: [integer, "null"] }
        min: { type: [string, number, boolean, "null"] }
        max: { type: [string, number, boolean, "null"] }
        top:
          type: array
          items:
            type: object
            required: [value, count]
            properties:
              value: { type: [string, number, boolean] }
              count: { type: integer, format: int64, minimum: 0 }
        quantiles:
          description: Of the field's numbers.
          type: [object, "null"]
          properties:
            p50: { type: number }
            p90: { type: number }
            p99: { type: number }
        length:
          description: Of the field's strings, in bytes.
          type: object
          properties:
            min: { type: integer, format: int64, minimum: 0 }
            max: { type: integer, format: int64, minimum: 0 }
            mean: { type: number }
        error:
          description: Each is 0 where the figure is exact.
          type: object
          properties:
            distinct: { type: number, description: Relative. }
            top: { type: integer, description: The most by which a count is too low. }
            quantiles: { type: number, description: "Of the rank, as a share of the values." }

    Sources:
      type: object
      required: [field, sources, unattributed, record_lag]
      properties:
        field: { $ref: "#/components/schemas/Path" }
        sources:
          type: array
          maxItems: 10000
          items:
            type: object
            required: [source, records, bytes, share, last_time]
            properties:
              source: { type: [string, number, boolean] }
              records: { type: integer, format: int64, minimum: 0 }
              bytes: { type: integer, format: int64, minimum: 0 }
              share: { type: number, description: Of all records in the range. }
              last_time: { type: string, format: date-time }
        unattributed:
          description: What no listed source accounts for.
          type: object
          properties:
            records: { type: integer, format: int64, minimum: 0 }
            bytes: { type: integer, format: int64, minimum: 0 }
        record_lag: { $ref: "#/components/schemas/RecordLag" }

    Page:
      type: object
      required: [events, next, record_lag]
      properties:
        events:
          type: array
          items: { $ref: "#/components/schemas/Event" }
        next:
          description: To be sent as `page`. Null after the last page.
          type: [string, "null"]
        gaps:
          description: What expired since the last page. Absent if nothing did.
          type: array
          items: { $ref: "#/components/schemas/Gap" }
        record_lag: { $ref: "#/components/schemas/RecordLag" }

    Similar:
      type: object
      required: [similar, window, record_lag]
      properties:
        similar:
          type: array
          items:
            type: object
            required: [partition, offset, score, shared]
            properties:
              partition: { type: integer, minimum: 0 }
              offset: { type: integer, format: int64, minimum: 0 }
              score: { type: number, minimum: 0, maximum: 1 }
              shared:
                description: The rarest first.
                type: array
                items:
                  type: object
                  required: [field, value]
                  properties:
                    field: { $ref: "#/components/schemas/Path" }
                    value: { type: [string, number, boolean] }
                    truncated: { type: boolean, description: Present if the value was cut at 256 bytes. }
        window:
          description: The offsets that were searched.
          type: object
          properties:
            from: { $ref: "#/components/schemas/Cut" }
            to: { $ref: "#/components/schemas/Cut" }
            records: { type: integer, format: int64, minimum: 0 }
        record_lag: { $ref: "#/components/schemas/RecordLag" }

    Health:
      type: object
      required: [status, message]
      properties:
        degraded:
          description: True if weir is ready though some stream fails or has unreadable offsets. Otherwise absent.
          type: boolean
        status: { type: integer }
        message: { type: string }
        streams:
          description: For readiness, each stream's name with `ok` or the cause of its trouble. With auth, it names none.
          type: object
          additionalProperties: { type: string }

    Error:
      type: object
      required: [status, message, code]
      properties:
        status:
          description: The HTTP status.
          type: integer
        message: { type: string }
        code:
          description: The kind of error. Unlike the message it is stable, but a release may add codes.
          type: string
          enum:
            - malformed_request
            - unauthenticated
            - forbidden
            - not_found
            - stream_not_found
            - method_not_allowed
            - body_timeout
            - gap
            - body_too_large
            - value_too_large
            - uri_too_long
            - unsupported_encoding
            - bad_range
            - invalid_request
            - unknown_field
            - invalid_query
            - too_many_requests
            - headers_too_large
            - internal
            - not_implemented
            - unavailable
            - topic_missing
            - unreadable
            - connection_limit
            - query_timeout
        line:
          description: The line of a publish body, or of a query, that is at fault.
          type: integer
          minimum: 1
        column:
          description: The column in that line of a query.
          type: integer
          minimum: 1
        gaps:
          description: With 409, all the gaps.
          type: array
          items: { $ref: "#/components/schemas/Gap" }
