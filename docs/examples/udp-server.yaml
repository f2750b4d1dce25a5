# A DNS or game server. Keep the rules for your service. docs/forged-floods.md explains them.
# Try the file with `run --observe` first.

interfaces: [eth0]
allow: [192.0.2.0/24]   # your monitors, secondaries and your own login

rules:
  # Replies that this host has not asked for. A resolver that queries from port 53 is no reflection.
  - name: reflection
    match: {proto: udp, source_ports: [19, 53, 123, 389, 1900, 11211], not: {ports: [53, 123]}}
    per: all
    rate: 200/s
    spare: [established]

  - name: dns-sources
    match: {proto: udp, ports: 53}
    rate: 2000/s
    burst: 10000

  # The shared rates count only the packets of unknown sources.
  - name: dns
    match: {proto: udp, ports: 53}
    per: all
    rate: 5000/s
    burst: 10000
    spare: [trusted, returning, seen]

  # The Source engine's A2S_INFO, whose answer is much larger than the query.
  - name: game-queries
    match: {proto: udp, ports: 27015-27115, payload: {hex: ffffffff54}}
    rate: 20/s
    burst: 200

  - name: players
    match: {proto: udp, ports: 27015-27115}
    rate: 2000/s
    spare: [established]

  - name: game
    match: {proto: udp, ports: 27015-27115}
    per: {ipv4: 0, ipv6: 0, with: [port]}
    rate: 2000/s
    spare: [trusted, established, seen]

  - name: syns
    match: {proto: tcp, new: true}
    per: all
    rate: 1000/s
    action: syncookie
    spare: [returning]

  - name: stray-tcp
    match: {proto: tcp, not: {new: true}}
    per: all
    rate: 500/s
    spare: [established, seen]
