# The rules that go with nginx.conf or haproxy.cfg.
interfaces: [eth0]
api: {gateway_group: www-data}    # the group of nginx's workers, or haproxy
protect: on                       # It never sheds a trusted address.

rules:
  - name: web                     # An authenticated address may open more connections.
    match: {proto: tcp, ports: [80, 443], new: true}
    rate: 20/s
    burst: 100
    overrides:
      - {from: trusted, rate: 200/s, burst: 1000}
