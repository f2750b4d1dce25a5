# A web edge: HTTPS and HTTP/3, with its own DNS lookups and SSH.
interfaces: [eth0]
allow: [192.0.2.0/24]   # your monitors, load balancers and your own login
protect: on             # sheds forged floods

# Real bots behave as clients do, so only a limit for each source holds them.
rules:
  - name: connections
    match: {proto: [tcp, udp], ports: [80, 443], new: true}
    rate: 200/s
    burst: 1000
