// SPDX-License-Identifier: MIT
/* Changes user, drops the capabilities, and installs a seccomp filter. */
#include "actions/responder/confine.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/memory.h"

#define NOBODY 65534

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

static int leave_root(struct error *err)
{
	/*
	 * Emptying the bounding set needs CAP_SETPCAP. If that is missing, no_new_privs still keeps
	 * the process from gaining any capability.
	 */
	for (int capability = 0; !prctl(PR_CAPBSET_DROP, capability, 0, 0, 0); capability++)
		;
	if (getuid() && geteuid())
		return 0;
	if (setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
	    setresuid(NOBODY, NOBODY, NOBODY))
		return fail(
			err, errno,
			"it cannot give up root: %m; grant CAP_SETUID and CAP_SETGID, or run the daemon as another user");
	return 0;
}

/*
 * Sets no_new_privs, and installs the seccomp filter. If the daemon is not root, the responder
 * keeps the daemon's uid, and only this filter keeps it from the pins, the API's socket and the
 * state store.
 */
static int filter_calls(void)
{
	static const char *const allowed[] = {
		"read",		"readv",	   "write",	   "writev",
		"recvmsg",	"shutdown",	   "close",	   "epoll_ctl",
		"epoll_wait",	"epoll_pwait",	   "epoll_pwait2", "brk",
		"mmap",		"mremap",	   "munmap",	   "madvise",
		"futex",	"getrandom",	   "getpid",	   "clock_gettime",
		"gettimeofday", "restart_syscall", "exit_group",
	};
	CLEANUP(seccomp_release) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	int rc = filter ? 0 : -ENOMEM;

	for (size_t i = 0; !rc && i < ARRAY_SIZE(allowed); i++)
		rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
				      seccomp_syscall_resolve_name(allowed[i]), 0);
	rc = rc ?: seccomp_load(filter);
	errno = -rc;
	return rc;
}

int confine(struct error *err)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	int rc = leave_root(err);

	/*
	 * This must follow leave_root(), because a change of user clears the parent-death signal.
	 */
	if (!rc && (syscall(SYS_capset, &header, none) || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) ||
		    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) || filter_calls()))
		return fail(
			err, errno,
			"it cannot give up its privileges: %m; allow capset, prctl and seccomp");
	return rc;
}
