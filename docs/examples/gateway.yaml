# The rules that go with nginx.conf.
interfaces: [eth0]
api: {gateway_group: www-data}    # the group of nginx's workers

rules:
  - name: web                     # An authenticated address may open more connections.
    match: {proto: tcp, ports: [80, 443], new: true}
    rate: 20/s
    burst: 100
    overrides:
      - {from: trusted, rate: 200/s, burst: 1000}

  - name: shed                    # In a flood of forged sources, only a first-time client needs a retry.
    match: {proto: tcp, ports: [80, 443], new: true}
    per: all
    rate: 20000/s
    spare: [trusted, returning, seen]
