# A configuration for rebound that shows every key. Every key is optional.
# Those that need a secret or a certificate on the machine are in comments.
# Check a file, and see what it does:  rebound explain --config example.yaml

# Each key under defaults may also stand in a route, and there changes only what
# it names. The values here are the built-in ones, unless a comment says otherwise.
defaults:
  max_attempts: 5                   # the first counts, so 1 turns retries off
  max_elapsed: none                 # no attempt starts later than this
  status_codes: [408, 429, 500, 502-504, 520-524, 529-530]
  backoff:
    kind: exponential               # or constant, linear, fibonacci, uniform
    initial: 200ms
    factor: 2
    max: 10s
    jitter: 0.5                     # each wait times a random 0.5 to 1.5
  max_retry_after: 1m               # asked to wait longer, a call returns at once

  connect_timeout: 2s               # built in: none
  attempt_timeout: 10s              # until the response headers; built in: none
  read_timeout: none                # silence within a response body
  idle_timeout: none                # no connection is reused after being idle for longer

  # A POST or PATCH is sent once, unless it has an Idempotency-Key or one of
  # these three lets it be repeated.
  allow_methods: []
  allow_when: [never_sent]          # or not_applied, or statuses; built in: []
  idempotency_keys: false

  body_buffer: {memory: 1MiB, total: 1GiB}
  memory_limit: 256MiB              # for all bodies together; the rest go to disk
  buffered_response: off
  budget: {}                        # flow control; takes burst and per_second, or off
  resume: true

  breaker:                          # built in: off. "breaker: on" gives these values.
    failure_rate: 80%
    window: 30
    window_age: 1m
    min_calls: 20
    open_for: 1s
    max_open_for: 5s
    probes: 5

  failover:                         # for the routes that have endpoints
    balance: adaptive               # or round_robin, least_outstanding
    ramp_up: 10s                    # for an endpoint that comes back
    health_check: off
    eject_after: 3
    eject_for: 10s
    max_eject_for: 30s

# The first route that matches a request is the only one that counts.
routes:
  # The gateway sends /orders/7 to http://10.0.0.1:8080/7 or its twin.
  # A library client reaches the same two as http://orders/orders/7.
  - name: orders
    match: {path_prefix: /orders}
    strip_prefix: true
    endpoints: ["http://10.0.0.1:8080", "http://10.0.0.2:8080"]
    failover: {retries_same_server: 1, retries_next_server: 1}   # 4 attempts
    breaker: {slow_call: 2s, slow_rate: 50%}
    hedge: {delay: 20ms, percentile: 95%, max_share: 5%, writes: false}
    routes:                         # some of its requests, with settings of their own
      - match: {path_prefix: "/orders/{id}/export"}
        attempt_timeout: 1m

  - name: pay
    match: {path_prefix: /pay, methods: [POST]}
    endpoints:
      - {url: "https://pay-a.example.com/v2", weight: 3}
      - {url: "https://pay-b.example.com/v2"}
      - {url: "https://pay-reserve.example.com/v2", priority: 1}
      - {url: "https://pay-old.example.com/v2", weight: 0}       # draining
    max_attempts: 2
    trust_idempotency_key: true     # the gateway may repeat a POST that has its client's key
    headers:                        # sent to these endpoints and nowhere else
      X-Api-Version: 2026-03-01
      Cookie: null                  # removed
      # Authorization: {env: PAY_TOKEN, prefix: Bearer}
      # X-Signing-Key: {file: /run/secrets/pay}
    breaker: off
    bulkhead: {max_in_flight: 20, max_queue: 100, max_wait: 1s, adaptive: true}

  - name: search
    match: {host: search.internal}
    srv: {url: "http://_search._tcp.example.com", domain: example.com}
    h2c: true
    preserve_host: true             # the gateway passes on its client's Host header
    failover: {refresh_every: 10s}
    fallback:
      status: 200
      headers: {Content-Type: application/json}
      body: '{"results": []}'

  # Each address of the name is an endpoint. TLS and the Host header keep the name.
  - name: stock
    match: {path_prefix: /stock}
    dns: {url: "https://stock.shop.svc.cluster.local:8443"}
    tls:
      server_name: stock.internal   # the name in the certificate, if it is another
      # ca: certs/ca.pem            # from the folder of this file
      # cert: certs/client.pem
      # key: certs/client.key
    failover:
      health_check: {path: /healthz, every: 2s, timeout: 2s, unhealthy_after: 2}

  # With no endpoints, a route only tunes what a client sends anyway.
  - name: partner
    match: {host: "*.partner.example.com"}
    backoff: {kind: linear, initial: 500ms, step: 100ms}
    ratelimit: {per_second: 5, burst: 10, max_wait: 10s, max_pause: 5m, key_header: Authorization}
