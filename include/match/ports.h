/* SPDX-License-Identifier: MIT */
/* The UDP ports that `protect`, `suggest` and the incidents know by their number. */
#pragma once

#include "abi/address.h"

#define DNS_PORT 53
#define NTP_PORT 123
#define SNMP_PORT 161
#define SNMP_TRAP_PORT 162
#define HTTPS_PORT 443
#define IKE_PORT 500
#define VXLAN_PORT 4789
#define VXLAN_GPE_PORT 4790
#define COAP_PORT 5683
#define GENEVE_PORT 6081
#define LINUX_VXLAN_PORT 8472

/*
 * Attackers get these servers to answer a forged request at length. STUN's and Ubiquiti's are left
 * out, since media relays and serial devices send real streams from 3478 and 10001.
 */
#define HG_AMPLIFIERS(X)        \
	X(7, "echo")            \
	X(17, "QOTD")           \
	X(19, "chargen")        \
	X(DNS_PORT, "DNS")      \
	X(69, "TFTP")           \
	X(111, "portmap")       \
	X(NTP_PORT, "NTP")      \
	X(137, "NetBIOS")       \
	X(SNMP_PORT, "SNMP")    \
	X(177, "XDMCP")         \
	X(389, "CLDAP")         \
	X(427, "SLP")           \
	X(520, "RIP")           \
	X(1434, "SQL Server")   \
	X(1900, "SSDP")         \
	X(3283, "ARMS")         \
	X(3702, "WS-Discovery") \
	X(5093, "Sentinel")     \
	X(5353, "mDNS")         \
	X(COAP_PORT, "CoAP")    \
	X(10074, "TP-240")      \
	X(11211, "memcached")   \
	X(32414, "Plex")        \
	X(37810, "DHCPDiscover")

HG_INLINE bool hg_is_amplifier(int port)
{
#define HG_AMPLIFIER_CASE(number, name) case number:
	switch (port) {
		HG_AMPLIFIERS(HG_AMPLIFIER_CASE)
		return true;
	default:
		return false;
	}
#undef HG_AMPLIFIER_CASE
}
