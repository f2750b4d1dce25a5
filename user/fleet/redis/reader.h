/* SPDX-License-Identifier: MIT */
/* Protects the daemon's memory from a server that announces huge arrays. */
#pragma once

#include <hiredis/hiredis.h>

/* Returns a hiredis reader that fails on an array longer than any that the scripts return. */
redisReader *reader_new(void);
