# Shared caps written by hand, as docs/configuration.md describes them, in place of `protect`.
rules:
  # Real bots come back as clients do, so only these limits hold them.
  - name: connections
    match: {proto: [tcp, udp], ports: [22, 80, 443], new: true}
    per: {with: [port]}
    rate: 100/s
    burst: 1000

  - name: networks
    match: {proto: [tcp, udp], ports: [80, 443], new: true}
    per: {ipv4: 24, ipv6: 48}
    rate: 2000/s
    burst: 10000

  - name: stray-sources
    match: {proto: tcp, not: {new: true}}
    rate: 100/s
    burst: 1000
    spare: [established]

  # Reflectors repeat themselves, so `seen` would spare them.
  - name: reflected
    match: {proto: udp, source_ports: [19, 53, 123, 389, 1900, 11211], not: {ports: [53, 123]}}
    per: all
    rate: 200/s
    spare: [established]

  # The rest is for forged floods. Each rate counts only the packets of unknown sources.
  - name: syns
    match: {proto: tcp, new: true}
    per: all
    rate: 5000/s
    action: syncookie
    spare: [returning]

  - name: stray-tcp
    match: {proto: tcp, not: {new: true}}
    per: all
    rate: 1000/s
    spare: [established, seen]

  # Each service has a budget of its own, so that a flood on one leaves the others alone.
  - name: udp-services
    match: {proto: udp, ports: 1-1023}
    per: {ipv4: 0, ipv6: 0, with: [port]}
    rate: 2000/s
    burst: 10000
    spare: [established, returning, seen]

  - name: stray-udp
    match: {proto: udp, not: {ports: 1-1023}}
    per: all
    rate: 1000/s
    burst: 10000
    spare: [established, returning, seen]

  - name: pings
    match: {proto: icmp, new: true}
    per: all
    rate: 200/s
    spare: [seen]
