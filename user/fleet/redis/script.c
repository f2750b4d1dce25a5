// SPDX-License-Identifier: MIT
/* Embeds the text of the Lua scripts in the program. */
#include "fleet/redis/script.h"

extern const char buckets_lua[], control_lua[], check_lua[], answers_lua[], pages_lua[];

__asm__(".pushsection .rodata\n"
	"buckets_lua: .incbin \"user/fleet/redis/buckets.lua\"\n.byte 0\n"
	"control_lua: .incbin \"user/fleet/redis/control.lua\"\n.byte 0\n"
	"check_lua: .incbin \"user/fleet/redis/check.lua\"\n.byte 0\n"
	"answers_lua: .incbin \"user/fleet/redis/answers.lua\"\n.byte 0\n"
	"pages_lua: .incbin \"user/fleet/redis/pages.lua\"\n.byte 0\n"
	".popsection");

const char *script_source(enum script script)
{
	static const char *const sources[SCRIPT_COUNT] = {
		[SCRIPT_BUCKETS] = buckets_lua, [SCRIPT_CONTROL] = control_lua,
		[SCRIPT_CHECK] = check_lua,	[SCRIPT_ANSWERS] = answers_lua,
		[SCRIPT_PAGES] = pages_lua,
	};

	return sources[script];
}
