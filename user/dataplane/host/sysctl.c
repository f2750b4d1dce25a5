// SPDX-License-Identifier: MIT
#include "dataplane/host/sysctl.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

long sysctl_number(const char *name, long absent)
{
	FILE *file = fopen(text_format("/proc/sys/net/%s", name).s, "re");
	long number = absent;

	if (!file)
		return absent;
	for (char word[24]; fscanf(file, "%23s", word) == 1;)
		number = strtol(word, NULL, 10);
	fclose(file);
	return number;
}
