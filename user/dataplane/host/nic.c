// SPDX-License-Identifier: MIT
/* Reads a device's settings with the ethtool ioctl and from sysfs. */
#include "dataplane/host/nic.h"

#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>

#include "base/memory.h"
#include "base/text.h"

static void ask_ethtool(int fd, const char *name, void *command)
{
	struct ifreq request = { .ifr_data = command };

	memcpy(request.ifr_name, name, IF_NAMESIZE);
	ioctl(fd, SIOCETHTOOL, &request);
}

static unsigned int count_vfs(const char *pci_address)
{
	CLEANUP(free) char *path = xasprintf("/sys/bus/pci/devices/%s/sriov_numvfs", pci_address);
	CLEANUP(fclose) FILE *file = fopen(path, "re");
	char line[16];

	return file && fgets(line, sizeof(line), file) ? strtoul(line, NULL, 10) : 0;
}

struct nic nic_read(const struct interface *interface)
{
	CLEANUP(close) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ethtool_value flags = { .cmd = ETHTOOL_GFLAGS }, gro = { .cmd = ETHTOOL_GGRO };
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
	struct nic nic = { .interface = *interface, .channels.cmd = ETHTOOL_GCHANNELS };

	ask_ethtool(fd, interface->name, &driver);
	ask_ethtool(fd, interface->name, &flags);
	ask_ethtool(fd, interface->name, &gro);
	ask_ethtool(fd, interface->name, &nic.channels);
	snprintf(nic.driver, sizeof(nic.driver), "%s", driver.driver);
	nic.lro = flags.data & ETH_FLAG_LRO;
	nic.strips_vlan_tags = flags.data & ETH_FLAG_RXVLAN;
	nic.gro = gro.data;
	nic.is_pci = *driver.bus_info &&
		     !access(text_format("/sys/bus/pci/devices/%s", driver.bus_info).s, F_OK);
	nic.vf_count = count_vfs(driver.bus_info);
	nic.possible_cpus = get_nprocs_conf();
	return nic;
}
