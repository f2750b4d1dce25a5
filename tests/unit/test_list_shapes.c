// SPDX-License-Identifier: MIT
/* Lists in the shapes that publishers and tools write. Each is read rightly, or refused by name. */
#include "support.h"

/* Most shapes need no options. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define A "192.0.2.7"
#define B "192.0.2.77"
#define START "198.51.100.0"
#define END "198.51.100.255"
#define NET START "/24"
#define NET6 "2001:db8::/32"

struct shape {
	const char *like, *content;
	const char *outcome; /* the entries, or a part of the error */
	const char *options;
};

static const struct shape readable_lines[] = {
	{ "hosts.deny", "sshd: " START "/255.255.255.0\nALL:" A "\nALL: [2001:db8::]/32 : deny\n",
	  NET " " A " " NET6 },
	{ "proxies", A ":8080\nsocks5://u:p@" B ":1080\nhttp://" START "/24\n[2001:db8::1]:80\n",
	  A " " B " " START " 2001:db8::1/128" },
	{ "proxies with logins", A ":80:user:secret\n", A },
	{ "PeerGuardian", "Block, Inc:" START "-" END "\nAllow any a.b-c #2: x:" A "-" A "\n",
	  NET " " A },
	{ "RouterOS",
	  "/ip firewall address-list\nadd list=b address=" NET
	  " comment=\"allow later\"\nadd address=" A " disabled=no list=b\n",
	  NET " " A },
	{ "ipset", "create s hash:net\nadd s " NET " timeout 0\nadd s6 " NET6 "\n", NET " " NET6 },
	{ "ipset list", "Name: s\nType: hash:net\nHeader: family inet\nMembers:\n" A " timeout 8\n",
	  A },
	{ "iptables", "*filter\n-A IN -s " NET " -j DROP\n-A IN -s " A "/32 -j REJECT\n",
	  NET " " A },
	{ "nginx", "deny " A "; # allow " B "\ndeny  " NET6 ";\n", A " " NET6 },
	{ "nginx geo", "geo $bad {\n" NET " 1;\n" A " 1;\n}\n", NET " " A },
	{ "Apache", "Require not ip " A "\nRequire not ip " NET "\n", A " " NET },
	{ "Cisco", "access-list 1 deny " START " 0.0.0.255\naccess-list 1 deny host " A "\n",
	  NET " " A },
	{ "null routes",
	  "ip route " START " 255.255.255.0 Null0\nip route " A " 255.255.255.255 Null0\n",
	  NET " " A },
	{ "route(8)", "route -net " START " netmask 255.255.255.0\n", NET },
	{ "Postfix", A " REJECT go away\n" NET " 554 spam\n", A " " NET },
	{ "SPF", "ip4:" NET "\nip6:" NET6 "\n", NET " " NET6 },
	{ "YAML", "---\npayload:\n  - '" NET "'\n  - " A "\n", NET " " A },
	{ "Clash", "IP-CIDR," NET ",no-resolve\nIP-CIDR6," NET6 "\n", NET " " NET6 },
	{ "uniq -c", "     24 " START "\n      3 " A "\n", START " " A },
	{ "DROP", "; " B "\n;" B " ; SBL2\n" NET " ; SBL1\n" A " ; was " B "\n// " B "\n",
	  NET " " A },
	{ "DShield", "Start\tEnd\tNetblock\n" START "\t" END "\t24\n" A "\t" B "\t-\n",
	  NET " " A "-" B },
	{ "AlienVault", A "#4#2#Malicious Host#US##0.0,0.0#3\n", A },
	{ "Dataplane", "64500  |  Net #1; Inc  |  " A "  |  2024-01-01 10:00:00  |  ssh\n", A },
	{ "Feodo",
	  "\"first_seen\",\"dst_ip\",\"dst_port\"\n\"2024-01-01 10:00:00\",\"" START
	  "\",\"8080\"\n",
	  START },
	{ "cscli", "id,source,ip,action\n1,CAPI,Ip:" A ",ban\n2,CAPI,Range:" NET6 ",captcha\n",
	  A " " NET6 },
	{ "scores", START "\t24\n" A "\t10\n" B "\t9\n", START " " A " " B },
	{ "scores after a comma", A ",20\n" B ",9\n", A " " B, "column: 1" },
	{ "ports after a comma", A ",8080\n" B ",80\n", A " " B },
	{ "later scores", A ",AQ,20\n" B ",AQ,9\n", A " " B },
	{ "host lengths", A ",32,bl\n" B ",32,bl\n", A " " B },
	{ "named lengths", "network,prefix_length\n" START ",24\n" A ",32\n", NET " " A },
	{ "remarks", A " did not pass the captcha\n" B " blocked Chrome/120.0.0.0 :: v 1.2.3.4.5\n",
	  A " " B },
	{ "reverse names", A ",7.2.0.192.static.example\n" B ",http://" B "/x\n", A " " B },
	{ "cities", NET ",US,US-OR,Grants Pass,\n" NET6 ",NO,,Del Rio,\n", NET " " NET6 },
	{ "a spreadsheet",
	  "Blocked 1.2.2024;;\n;;\nnote;First IP;Last IP\nx y;" A ";" B "\n;" START ";" END "\n",
	  A "-" B " " NET },
	{ "semicolons", START ";" END ";x\n" A "; " B "; a note\n", NET " " A "-" B },
	{ "one block", START ",198.51.100.15,AQ\n", START "/28" },
	{ "a range table",
	  "::,1fff:ffff:ffff:ffff:ffff:ffff:ffff:ffff,ZZ\n" A "," B
	  ",AQ\n224.0.0.0,255.255.255.255,ZZ\n",
	  "::/3 " A "-" B " 224.0.0.0/3" },
	{ "ranges with a prefix", "ip_from,ip_to,cidr\n" START "," END "," NET "\n", NET },
	{ "all addresses",
	  "0.0.0.0,0.255.255.255,ZZ\n" A "," A ",AQ\n223.0.0.0,255.255.255.255,ZZ\n",
	  "0.0.0.0/8 " A " 223.0.0.0-255.255.255.255" },
	{ "a titled table", "Ranges;;\n" A ";" B ";x\n192.0.2.99;192.0.2.101;y\n",
	  A "-" B " 192.0.2.99-192.0.2.101" },
	{ "a title of two words", "Our ranges\t\t\n" A "\t" B "\tx y\n" START "\t" END "\tz\n",
	  A "-" B " " NET },
	{ "a log", "sshd got no banner from " A "\nsshd gave up on " B "\n", A " " B },
	{ "an AS", "id,ip,asn\n2," START ",64500\n", START },
	{ "tight comments", NET ";SBL1\n;" B "\n", NET },
	{ "an empty note", "note;ip\nx;" A "\n;" B "\n", A " " B },
	{ "named blocks", "AS64500 " START " " END "\n", NET },
	{ "a later length", "net,country,bits\n" START ",AQ,24\n", NET },
	{ "remarks after a dash", A " - 2024-01-01\n" B " - 5 attempts\n", A " " B },
	{ "hits", "ip,count,last\n" A ",5,1700000000\n", A },
	{ "senders", "from,count\n" A ",5\n", A, "column: from" },
	{ "an ACL of sources", "permit ip host " A " any\npermit ip host " B " any\n", A " " B },
	{ "a title with a version", "List v1.2.3 of 2024.01.02\n" A "\n", A },
	{ "an empty table", "seen,ip,score\n", "" },
	{ "Markdown", "| ip | n |\n|---|---|\n| " A " | 3 |\n", A },
	{ "a web page's text",
	  A "\xc2\xa0spam\n" START " \xe2\x80\x93 " END "\n\xe2\x80\x9c" B "\xe2\x80\x9d\n",
	  A " " NET " " B },
	{ "a long dash", A " \xe2\x80\x94 " B "\n", A "-" B },
	{ "an empty first column", ";IP;Note\n;" A ";x\n;" B ";y\n", A " " B },
	{ "an empty first cell", "x;" A ";x\n;" B ";y\n", A " " B },
	{ "a column for each family", "ipv4,ipv6\n" A ",\n," NET6 "\n", A " " NET6 },
	{ "a column of netmasks", "mask,ip\n255.255.255.0," START "\n", NET },
	{ "flags", "ip,active,allowed\n" A ",yes,no\n" B ",1,0\n", A " " B },
	{ "a dotted header", "source.ip,n\n" A ",1\n", A },
	{ "a prefix list",
	  "ip prefix-list a seq 5 deny " NET " le 32\nip prefix-list a seq 10 deny " A "/32\n",
	  NET " " A },
	{ "ASA",
	  "object-group network x\n network-object host " A "\n network-object " START
	  " 255.255.255.0\n",
	  A " " NET },
	{ "Junos", "prefix-list x {\n    " NET ";\n    " A "/32;\n}\n", NET " " A },
	{ "BIRD", "route " NET " blackhole;\nroute " A "/32 blackhole;\n", NET " " A },
	{ "a named column", "Report\nsrc,Dst IP\n" A "," B "\n", B, "column: dst ip" },
	{ "a header in a comment", "# a, b\n# seen,ip,by\nx," A "," B "\n", A, "column: ip" },
	{ "one kind", "allow " A ";\ndeny " NET ";\n", NET, "prefix: deny" },
	{ "one set", "add a " A "\nadd ab " B "\n", A, "prefix: 'add a '" },
	{ "the lifted", "Ban " A "\nUnban " B "\n", B, "prefix: Unban" },
};

static const struct shape refused_lines[] = {
	{ "a registry",
	  "2|nic|20240101|1\nnic|AQ|ipv4|" START "|768|20200101\nnic|AQ|ipv6|2001:db8::|32|1\n",
	  ":2: the number beside" },
	{ "its column", "nic|AQ|ipv4|" START "|256|20200101\n", ":1: the number beside",
	  "column: 4" },
	{ "lengths", A ",32,bl\n" START ",24,bl\n", ":2: the number beside" },
	{ "lengths after a semicolon", START ";24\n", ":1: the number beside" },
	{ "a loose count", A ",20\n", ":1: the number beside" },
	{ "its remedy", START ";24;x\n" A ";20;y\n", "take the address alone with `column`" },
	{ "loose lengths", "x|2001:db8::1|64\n", ":1: the number beside" },
	{ "no remedy for a block", START ",24\n", "no option settles" },
	{ "a length among hosts", A "\n" START ",24\n" B "\n", ":2: the number beside" },
	{ "a count among ones", A "\t1\n" START "\t256\n", ":2: the number beside" },
	{ "a count of 32", START ",32\n", ":1: the number beside" },
	{ "pairs with commas", A "," B ",\n192.0.2.100,192.0.2.200,\n", ":1: the line has both" },
	{ "an odd length", "ip,mask\n" A ",24\n", ":2: " A " does not start" },
	{ "nft", "\t\telements = { " A ", " B ",\n", "no option settles" },
	{ "its later lines", A ", " B ",\n192.0.2.100, 192.0.2.200,\n", ":1: the line has both" },
	{ "its prefixes", NET ", " NET6 ",\n", "no option settles" },
	{ "hosts.deny", "sshd: " A ", " B "\nsshd: 192.0.2.100, 192.0.2.200\n",
	  ":1: the line has both" },
	{ "its column", "sshd: " A ", " B "\n", "no option settles", "column: 2" },
	{ "one pair", A "," B "\n", ":1: two addresses" },
	{ "a pair among others", A "\n" START "," END "\n", ":2: two addresses" },
	{ "others after a pair", START "," END "\n" A "\n", ":1: two addresses" },
	{ "a log", "src,dst\n" A "," B "\n192.0.2.100,192.0.2.200\n", "choose it with `column`" },
	{ "one without a header", A "," B "\n192.0.2.9," B "\n", ":2: the line has both" },
	{ "two commands", "deny " A "; deny " B ";\n", ":1: the line has both" },
	{ "an interface", A " 255.255.255.0\n", ":1: the line has both" },
	{ "nginx", "allow " A ";\ndeny " NET ";\n", "`prefix: \"allow\"` or `prefix: \"deny\"`" },
	{ "its column", "deny " A ";\nallow " NET6 ";\n", ":2: \"allow", "column: 2" },
	{ "two sets", "add a " A "\nadd b " B "\n", "`prefix: \"add b \"`" },
	{ "two lists", "add address=" A " list=a\nadd address=" B " list=b\n",
	  "another kind than line 1, and no option" },
	{ "nomatch", "add s " NET "\nadd s " A " nomatch\n", ":2: \"nomatch\"" },
	{ "EXCEPT", "ALL: ALL EXCEPT " A "\n", ":1: \"EXCEPT\"" },
	{ "a negation", NET "\n!" A "\n", ":2: \"!\"" },
	{ "iptables", "-A IN -s " A " -j DROP\n-A IN -s " B " -j ACCEPT\n", ":2: \"-A IN" },
	{ "its negation", "-A IN ! -s " A " -j DROP\n", ":1: \"!\"" },
	{ "Apache", "Require ip " A "\nRequire not ip " B "\n", "another kind" },
	{ "Postfix", A " REJECT\n" B " OK\n", "another kind" },
	{ "an option", "sshd : " A " : deny\nsshd : " B " : allow\n", "another kind" },
	{ "a column of actions", "ip,action\n" A ",deny\n" B ",allow\n", "no option settles" },
	{ "a diff", "+ " A "\n- " B "\n", "another kind" },
	{ "sections", "[deny]\n" A "\n[allow]\n" B "\n", ":3: \"[allow]\"" },
	{ "two prefix lists",
	  "set policy-options prefix-list a " NET "\nset policy-options prefix-list b " A "\n",
	  "another kind" },
	{ "two ACLs", "acl lan src " NET "\nacl wan src " A "\n", "another kind" },
	{ "a list named for a kind", "acl trusted permit " NET "\nacl trusted deny " A "\n",
	  "another kind" },
	{ "a withdrawn route", "ip route " NET " Null0\nno ip route " A " Null0\n", ":2: \"no\"" },
	{ "a deleted rule", "iptables -D INPUT -s " A " -j DROP\n", ":1: \"-D\"" },
	{ "fail2ban's chain", "-A f -s " A " -j REJECT\n-A f -s " B " -j RETURN\n",
	  "another kind" },
	{ "firewalld", "rule source NOT address=\"" A "\" drop\n", ":1: \"NOT\"" },
	{ "RouterOS", "add address=" A " disabled=yes list=b\n", ":1: \"disabled=yes\"" },
	{ "FortiGate", "set start-ip " A "\nset end-ip " B "\n", "another kind" },
	{ "nginx geo", "geo $x {\n" NET " 1;\n198.51.100.7 0;\n}\n", ":3: \"198.51.100.7 0\"" },
	{ "Apache's pairs", "Require ip " A " " B "\nRequire ip 192.0.2.100 192.0.2.200\n",
	  ":1: the line has both" },
	{ "a range in words", A " to " B "\n", "no option settles" },
	{ "a table of rules", "from,to\n" NET "," A "\n", "choose it with `column`" },
	{ "a flag", "ip,whitelisted\n" A ",false\n" B ",true\n", "another kind than line 2" },
	{ "a switch", "IP;Active\n" A ";yes\n" B ";no\n", ":3: \"" B ";no\" makes" },
	{ "two columns", "office,attacker\n" A ",\n," B "\n", "another kind than line 2" },
	{ "a later count", "network,country,hosts\n" START ",AQ,256\n", ":2: the number beside" },
	{ "an earlier length", "24," START "\n", ":1: the number beside" },
	{ "integers", "\"3325256704\",\"3325256959\",\"AQ\"\n", "integers are not read" },
	{ "a last octet", B "\n" A " - 20\n", ":2: the number beside " A },
	{ "its column", "x," A " -20 office\n", ":1: the number beside " A, "column: 2" },
	{ "a last group", "2001:db8::10 - 15\n", ":1: the number beside" },
	{ "a column of last octets", "ip,end\n" A ",20\n", ":2: the number beside " A },
	{ "unaligned counts", "start,count\n" A ",5\n" B ",3\n", ":2: the number beside " A },
	{ "RouterOS's flags", " 0   b " A "\n 1 X b " B "\n", ":2: \"X\"" },
	{ "their legend", "Flags: X - disabled\n 0 X ;;; old\n   b " A "\n", ":1: \"Flags" },
	{ "a first section", "Removed:\n" A "\n", ":1: \"Removed:\"" },
	{ "a destination", "permit ip host " A " any\npermit ip any host " B "\n",
	  "another kind than line 1, and no option" },
	{ "a named one", "add src-address=" A "\nadd dst-address=" B "\n", "another kind" },
	{ "a note of two lines", "ip,note\n" A ",\"like\n" B "\"\n", ":2: a quoted field" },
	{ "a missing column", "ip,n\n" A ",1\n", "has a column \"host\"", "column: host" },
};

/* These are bad lines, which `skip_bad` would excuse. */
static const struct shape bad_lines[] = {
	{ "a wildcard", "192.0.2.*\n" A "\n", ":1: \"192.0.2.*\"" },
	{ "a pattern", "sshd: 192.0.2.\n" A "\n", ":1: \"192.0.2.\"" },
	{ "a short range", A "-20\n", ":1: \"" A "-20\"" },
	{ "a cut range", A " - 192.0.2.\n", ":1: \"" A " - 192.0.2.\"" },
	{ "a cut length", A "/\n", ":1: \"" A "/\"" },
	{ "an odd netmask", START "/255.0.255.0\n", "bad prefix length" },
	{ "a mistyped group", "2001:db8:zz:1::1\n" A "\n", ":1: " },
	{ "a zone", "fe80::1%eth0\n" A "\n", "remove the zone" },
	{ "a host name", "bad.example\n" A "\n", ":1: \"bad.example\"" },
	{ "a mistyped start", "192.0.2.300," B "\n", ":1: \"192.0.2.300\"" },
	{ "a first row of letters", "192.0.x.x,scans\n" A ",spam\n", ":1: \"192.0.x.x," },
	{ "a first row cut short", "Deny from 192.0.2\nDeny from " A "\n", ":1: \"Deny from" },
	{ "a defanged first row", "scanner at 192.0.2[.]1\n" A "\n", ":1: \"scanner" },
	{ "one in words", "192 (dot) 0 (dot) 2 (dot) 1\n" A "\n", ":1: \"192 (dot)" },
	{ "one of IPv6", "2001[:]db8[:][:]1 x\n" A "\n", ":1: \"2001[:]" },
	{ "its sound half", "2001[:]db8::1\n", ":1: \"db8::1\"" },
	{ "an apology", "Your IP is blocked\n", ":1: \"Your IP" },
	{ "joined tables", "ip,n\n" A ",1\nip,n\n" B ",1\n", ":3: \"ip,n\"" },
	{ "eMule", "198.051.100.000 - 198.051.100.255 , 000 , x\n" A "\n", "leading zeros" },
	{ "a footer", A "\nTotal: 1\n", ":2: \"Total: 1\"" },
};

/* JSON is written with single quotes here. */
static const struct shape readable_json[] = {
	{ "IPinfo",
	  "{'start_ip':'" START "','end_ip':'" END "'}\n{'end_ip':'" B "','start_ip':'" A "'}",
	  NET " " A "-" B },
	{ "RDAP", "[{'startAddress':'" A "','endAddress':'" B "'}]", A "-" B },
	{ "from and to", "{'r':[{'from':'" A "','to':'" B "'},{'from':'" START "'}]}",
	  A "-" B " " START },
	{ "AWS",
	  "{'prefixes':[{'ip_prefix':'" NET "'}],'ipv6_prefixes':[{'ipv6_prefix':'" NET6 "'}]}",
	  NET " " NET6 },
	{ "GitHub", "{'hooks':['" NET "'],'web':['" NET6 "'],'git':['" A "/32'],'pages':['" B "']}",
	  NET " " NET6 " " A " " B },
	{ "ThreatFox",
	  "{'11':[{'ioc':'" A ":443'}],'12':[{'ioc':'" B ":80','note':'from " START "'}]}", A " " B,
	  "key: ioc" },
	{ "nft", "{'elem':['" A "',{'prefix':{'addr':'" START "','len':24}}]}", A " " NET },
	{ "a netmask", "[{'network':'" START "','netmask':'255.255.255.0'}]", NET },
	{ "Fastly's ACL",
	  "[{'ip':'" START "','subnet':24,'negated':0},{'ip':'" A "','subnet':null}]", NET " " A },
	{ "jq", "{\n 'ip': '" A "'\n}\n{\n 'ip': '" B "'\n}\n", A " " B },
	{ "objects at the margin", "[\n{'ip':'" A "'},\n{'ip':'" B "'}\n]", A " " B },
	{ "scores", "[{'ip':'" START "','score':24,'port':80}]", START },
	{ "joined files", "{'a':'" A "'}\n\xef\xbb\xbf{'a':'" B "'}\n", A " " B },
	{ "a stream's key", "{'new':[{'value':'" A "'}],'deleted':[{'value':'" B "'}]}", A,
	  "key: new" },
	{ "two keys", "{'ip':'" A "','range':'" NET "'}", A " " NET, "key: [ip, range]" },
	{ "one action", "[{'ip':'" A "','do':'allow'},{'ip':'" B "','do':'deny'}]", B,
	  "where: {do: deny}" },
	{ "a late condition", "[{'ips':['" A "'],'tags':['x',2.0]},{'ips':['" B "'],'tags':[]}]", A,
	  "where: {tags: 2}" },
};

static const struct shape refused_json[] = {
	{ "an alert", "[{'source':{'ip':'" A "','range':'" NET "'}}]", "`key: ip`" },
	{ "a stream", "{'deleted':[{'value':'" B "'}],\n'new':[{'value':'" A "'}]}",
	  ":2: the addresses under \"deleted\" and under \"new\" may mean different things; choose with `key`, as in `key: new`" },
	{ "its values", "{'new':[{'value':'" A "'}],'deleted':[{'value':'" B "'}]}", "`key: new`",
	  "key: value" },
	{ "only deletions", "{'new':null,'deleted':[{'value':'" B "'}]}", "under \"deleted\"" },
	{ "a log", "{'source':{'ip':'" A "'},'destination':{'ip':'" B "'}}", "`key: source`" },
	{ "Onionoo", "{'relays':[{'or_addresses':['" A ":9001'],'exit_addresses':['" B "']}]}",
	  "\"exit_addresses\"" },
	{ "two lists", "{'ours':['" A "/32'],'theirs':['" NET "']}", "`key: ours`" },
	{ "kinds of two families", "{'allowList':['" NET6 "'],'denyList':['" NET "']}",
	  "\"denyList\"" },
	{ "a range and more", "{'join':'192.0.0.0','start':'" A "','end':'" B "'}",
	  "`key: [start, end]`" },
	{ "actions", "[{'ip':'" A "','do':'allow'},{'ip':'" B "','do':'deny'}]",
	  "`where: {\"do\": deny}`" },
	{ "a flag", "[{'ip':'" A "','isWhitelisted':false},{'ip':'" B "','isWhitelisted':true}]",
	  "`where`" },
	{ "a switch", "[{'ip':'" A "','enabled':true},{'ip':'" B "','enabled':false}]",
	  "\"enabled\": false" },
	{ "a negated entry", "[{'ip':'" A "','negated':'1'}]", "\"negated\": 1" },
	{ "a named pair", "{'ip_range':['" START "','" END "']}", "no option settles" },
	{ "ends in objects", "{'start':{'ip':'" A "'},'end':{'ip':'" B "'}}", "no option settles" },
	{ "a state", "[{'ip':'" A "','state':'expired'}]", "\"state\": expired" },
	{ "nft", "{'elem':[{'range':['" A "','" B "']}]}", "no option settles" },
	{ "pairs", "[['" A "','" B "']]", "no option settles" },
	{ "counts", "[{'start':'" START "','value':256}]", "the number beside" },
	{ "unaligned counts", "[{'start':'" A "','count':5}]", "the number beside " A },
	{ "STIX", "[{'value':'" A "'},\n{'pattern':'[ipv4-addr:value = \\u0027" B "\\u0027]'}]",
	  ":2: " B " is in" },
	{ "its key", "{'pattern':'[ipv4-addr:value = " B "]'}", B " is in", "key: pattern" },
	{ "a last octet", "['" B "','" A " - 20']", A " is in" },
	{ "a port after a bar", "['" B "','" A "|80']", A " is in" },
	{ "names", "{'" A "':{'via':'" B "'}}", A " is in a member's name" },
	{ "a backward range", "{'first':'" B "','last':'" A "'}", "make no range" },
	{ "an interface", "{'local':'" A "','prefixlen':24}", "does not start a prefix" },
	{ "lines", A "\n" B "\n", "`format: lines`" },
};

static void save_shape(const struct shape *shape, const char *name, const char *more_options)
{
	CLEANUP(free) char *content = xstrdup(shape->content);
	CLEANUP(free)
	char *rules = xasprintf("{rules: [], deny: {file: %s, %s%s}}", name, more_options,
				shape->options ?: "");

	for (char *quote = content; strstr(name, "json") && (quote = strchr(quote, '\''));)
		*quote = '"';
	save(name, content);
	save(RULES_FILE, rules);
}

/* Gives the entries, or the error. */
static struct error outcome_of(const struct shape *shape, const char *name,
			       const char *more_options)
{
	CLEANUP(config_free) struct config *config = NULL;
	struct error outcome = { "" };

	save_shape(shape, name, more_options);
	if (config_load(RULES_FILE, NULL, &config, &outcome))
		return outcome;
	outcome.text[0] = '\0';
	for (size_t i = 0; i < config->deny->count; i++)
		error_set(&outcome, "%s%s%s", outcome.text, i ? " " : "",
			  range_text(&config->deny->ranges[i]).s);
	return outcome;
}

static void check(const struct shape *shapes, size_t count, const char *name, bool loads,
		  const char *more_options)
{
	size_t wrong_count = 0;

	for (const struct shape *shape = shapes; shape < shapes + count; shape++) {
		const struct error got = outcome_of(shape, name, more_options);

		if (loads ? !strcmp(got.text, shape->outcome) :
			    strstr(got.text, name) && strstr(got.text, shape->outcome))
			continue;
		print_error("%s: got %s\n  wanted %s\n", shape->like, got.text, shape->outcome);
		wrong_count++;
	}
	assert_int_equal(wrong_count, 0);
}

static void what_can_mean_only_one_thing_is_read(void **state)
{
	check(readable_lines, ARRAY_SIZE(readable_lines), "list.txt", true, "");
	check(readable_json, ARRAY_SIZE(readable_json), "list.json", true, "");
}

static void the_rest_is_refused_by_name(void **state)
{
	check(bad_lines, ARRAY_SIZE(bad_lines), "list.txt", false, "");
	check(refused_lines, ARRAY_SIZE(refused_lines), "list.txt", false, "");
	check(refused_json, ARRAY_SIZE(refused_json), "list.json", false, "");
}

static void skip_bad_hides_no_second_reading(void **state)
{
	check(refused_lines, ARRAY_SIZE(refused_lines), "list.txt", false, "skip_bad: 9, ");
	check(refused_json, ARRAY_SIZE(refused_json), "list.json", false, "skip_bad: 9, ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_can_mean_only_one_thing_is_read),
		cmocka_unit_test(the_rest_is_refused_by_name),
		cmocka_unit_test(skip_bad_hides_no_second_reading),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
