# headgate's rules. headgate.yaml(5) has every key.
#
#   1. Name your interfaces below.
#   2. headgate check --host
#   3. systemctl enable --now headgate
#
# To apply a later edit safely, run `headgate reload --revert-after 2m`, log in again, and run
# `headgate confirm`. If you cannot log in, the old rules return by themselves.
# In an emergency, `headgate pause` lets every packet pass.

# Name the interfaces that traffic arrives on: a bond, not its members; a VLAN's parent, not the VLAN.
# `default-route` stands for those by which the default routes leave.
#interfaces: [eth0]

# These sources are never refused. List load balancers, CDNs, monitors and wherever you log in from.
#allow: [192.0.2.0/24, {file: cdn.txt}]

# These sources are always dropped. A list file has one address, prefix or range on each line.
#deny: [{file: blocklist.txt}]

# These files may add `rules`, `allow` and `deny`. They come after this file's, in name order.
include: [rules.d/*.yaml]

# `protect` sheds forged floods, and needs no setting. With `observe: on`, headgate only counts.
#observe: on

# The built-in rules follow. They limit each source's new connections and pings, and never slow an
# open connection. Add `action: observe` to a rule to only count what it would refuse.
