# A DNS or game server. Keep the rule for your service.
interfaces: [eth0]
allow: [192.0.2.0/24]   # your monitors, secondaries and your own login
protect: on             # sheds forged floods and reflections

# These keep a forger from aiming your answers at one victim.
rules:
  - name: dns-sources
    match: {proto: udp, ports: 53}
    rate: 2000/s
    burst: 10000

  - name: game-queries  # the Source engine's A2S_INFO
    match: {proto: udp, ports: 27015-27115, payload: {hex: ffffffff54}}
    rate: 20/s
    burst: 200
