// SPDX-License-Identifier: MIT
#include "control/api/access.h"

#include <endian.h>
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/param.h>
#include <sys/xattr.h>

#include "base/keywords.h"
#include "base/memory.h"

static int find_group(const char *key, const char *name, gid_t *out, struct error *err)
{
	const struct group *group = name ? getgrnam(name) : NULL;

	if (name && !group)
		return fail(
			err, ENOENT,
			"`api.%s` names the group %s, which this host does not have; create it with `groupadd --system`, or correct the name",
			key, quoted(name).s);
	*out = group ? group->gr_gid : NO_GROUP;
	return 0;
}

int access_resolve(const struct config *config, struct access *out, struct error *err)
{
	*out = (struct access){ .operators = NO_GROUP, .gateways = NO_GROUP };

	const int rc = find_group("group", config->api_group, &out->operators, err);

	return find_group("gateway_group", config->api_gateway_group, &out->gateways, err) ?: rc;
}

static struct posix_acl_xattr_entry acl_entry(uint16_t tag, bool may_connect, uint32_t id)
{
	return (struct posix_acl_xattr_entry){ htole16(tag),
					       htole16(may_connect ? ACL_READ | ACL_WRITE : 0),
					       htole32(id) };
}

/*
 * A file has only one group, so two groups need an ACL. The kernel requires its entries in this
 * order, with the groups sorted by id.
 */
int access_grant(const struct access *access, const char *socket_path, struct error *err)
{
	gid_t low = MIN(access->operators, access->gateways);
	gid_t high = MAX(access->operators, access->gateways);
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[6];
	} acl = { .header = { htole32(POSIX_ACL_XATTR_VERSION) } };
	struct posix_acl_xattr_entry *next = acl.entries;

	if (low == NO_GROUP)
		return 0;
	*next++ = acl_entry(ACL_USER_OBJ, true, ACL_UNDEFINED_ID);
	*next++ = acl_entry(ACL_GROUP_OBJ, false, ACL_UNDEFINED_ID);
	*next++ = acl_entry(ACL_GROUP, true, low);
	if (high != low && high != NO_GROUP)
		*next++ = acl_entry(ACL_GROUP, true, high);
	*next++ = acl_entry(ACL_MASK, true, ACL_UNDEFINED_ID);
	*next++ = acl_entry(ACL_OTHER, false, ACL_UNDEFINED_ID);
	if (setxattr(socket_path, "system.posix_acl_access", &acl, (char *)next - (char *)&acl, 0))
		return fail(
			err, errno,
			"cannot let the `api` groups use %s: %m; choose a --run-dir on a file system with POSIX ACLs",
			socket_path);
	return 0;
}

static struct ucred peer_of(int connection)
{
	struct ucred peer = { .uid = (uid_t)-1, .gid = NO_GROUP };

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer;
}

static bool is_member(int connection, gid_t group)
{
	socklen_t size = NGROUPS_MAX * sizeof(gid_t);
	CLEANUP(free) gid_t *groups = xreallocarray(NULL, size, 1);

	if (group == NO_GROUP)
		return false;
	if (!getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		for (size_t i = 0; i < size / sizeof(gid_t); i++)
			if (groups[i] == group)
				return true;
	return peer_of(connection).gid == group;
}

enum role access_role(const struct access *access, int connection)
{
	uid_t user = peer_of(connection).uid;

	if (!user || user == geteuid() || is_member(connection, access->operators))
		return ROLE_OPERATOR;
	return is_member(connection, access->gateways) ? ROLE_GATEWAY : ROLE_NONE;
}

struct text access_caller(int connection)
{
	struct ucred peer = peer_of(connection);

	return text_format("uid %u, pid %d", peer.uid, peer.pid);
}
