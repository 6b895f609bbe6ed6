# Envoy on port 10000, before an LLM on 8000. Bodies go through spanwatch, so that each route can
# have any policy: /annotate/v1/…, /enforce/v1/…, and /v1/…, which is observed.
static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: 10000 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: llm
                always_set_request_id_in_response: true
                route_config:
                  virtual_hosts:
                    - name: llm
                      domains: ["*"]
                      # A compressed response cannot be checked.
                      request_headers_to_remove: [accept-encoding]
                      routes:
                        - match: { prefix: /annotate/ }
                          route: { cluster: llm, timeout: 0s, prefix_rewrite: / }
                          typed_per_filter_config:
                            envoy.filters.http.ext_proc:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                              overrides:
                                grpc_initial_metadata: [{ key: x-spanwatch-route, value: annotate }]
                        - match: { prefix: /enforce/ }
                          route: { cluster: llm, timeout: 0s, prefix_rewrite: / }
                          typed_per_filter_config:
                            envoy.filters.http.ext_proc:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                              overrides:
                                grpc_initial_metadata: [{ key: x-spanwatch-route, value: enforce }]
                        - match: { prefix: / }
                          route: { cluster: llm, timeout: 0s }
                http_filters:
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service: { envoy_grpc: { cluster_name: spanwatch } }
                      failure_mode_allow: true
                      message_timeout: 5s
                      processing_mode:
                        # In full duplex, requests too would fail while spanwatch is down.
                        request_body_mode: STREAMED
                        response_body_mode: FULL_DUPLEX_STREAMED
                        request_trailer_mode: SEND
                        response_trailer_mode: SEND
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: llm
      load_assignment:
        cluster_name: llm
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8000 } } }
    - name: spanwatch
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      load_assignment:
        cluster_name: spanwatch
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 50051 } } }
