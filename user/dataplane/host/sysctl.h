/* SPDX-License-Identifier: MIT */
/* Reads this network namespace's sysctls. */
#pragma once

/* Returns the last number in /proc/sys/net/@name, or @absent if there is no such file. */
long sysctl_number(const char *name, long absent);
