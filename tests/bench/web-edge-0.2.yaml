# The web edge as 0.2.0 recommended it. It has no `seen`, so it refuses sources that repeat too.

interfaces: [eth0]
allow: [192.0.2.0/24]   # your monitors, load balancers and your own login

rules:
  # Real bots finish their handshakes, and so become `returning`. These two rules are for them.
  - name: connections
    match: {proto: [tcp, udp], ports: [22, 80, 443], new: true}
    rate: 50/s
    burst: 200
    ban: {after: 2000, for: 1m, up_to: 1d, blocks: rule}

  - name: networks
    match: {proto: [tcp, udp], ports: [22, 80, 443], new: true}
    per: {ipv4: 24, ipv6: 48}
    rate: 1000/s

  # The rest is for forged floods, in which every packet has a new source.
  - name: syns
    match: {proto: tcp, new: true}
    per: all
    rate: 5000/s
    action: syncookie

  - name: stray-tcp
    match: {proto: tcp, not: {new: true}}
    per: all
    rate: 1000/s
    spare: [established]

  - name: new-quic
    match: {proto: udp, ports: 443, new: true}
    per: all
    rate: 2000/s
    spare: [established, returning]

  - name: stray-udp
    match: {proto: udp, not: {ports: 443, new: true}}
    per: all
    rate: 1000/s
    spare: [established]

  - name: pings
    match: {proto: icmp, new: true}
    per: all
    rate: 200/s
