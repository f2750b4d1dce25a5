/* SPDX-License-Identifier: MIT */
/* Runs the shipped buckets.lua in Redis's Lua version, with a clock that the test sets. */
#pragma once

#include <lua5.1/lauxlib.h>
#include <lua5.1/lualib.h>
#include <string.h>

#include "base/clock.h"
#include "fleet/redis/script.h"

/* The three commands that the script uses. */
static const char fake_commands[] =
	"values, expiries = {}, {}\n"
	"redis = { call = function(command, ...)\n"
	"  if command == 'TIME' then\n"
	"    return { math.floor(now_us / 1e6), now_us % 1e6 }\n"
	"  elseif command == 'MGET' then\n"
	"    local found = { ... }\n"
	"    for i, key in ipairs(found) do\n"
	"      found[i] = (expiries[key] or 0) > now_us and values[key]\n"
	"    end\n"
	"    return found\n"
	"  end\n"
	"  local key, ms, value = ...\n"
	"  assert(command == 'PSETEX' and ms:match('^[1-9]%d*$'))\n"
	"  values[key], expiries[key] = value, now_us + ms * 1000\n"
	"end }\n";

/* Redis's struct library, for formats of doubles. */
static int pack_doubles(lua_State *lua)
{
	double numbers[8];
	int count = lua_gettop(lua) - 1;

	for (int i = 0; i < count; i++)
		numbers[i] = luaL_checknumber(lua, i + 2);
	lua_pushlstring(lua, (const char *)numbers, count * sizeof(double));
	return 1;
}

static int unpack_doubles(lua_State *lua)
{
	int count = (int)lua_objlen(lua, 1) - 1;
	const char *bytes = luaL_checkstring(lua, 2) + luaL_optinteger(lua, 3, 1) - 1;

	for (int i = 0; i < count; i++) {
		double number;

		memcpy(&number, bytes + i * sizeof(number), sizeof(number));
		lua_pushnumber(lua, number);
	}
	return count;
}

/* The script stays at the bottom of the stack. */
static lua_State *fake_redis_new(void)
{
	static const luaL_Reg library[] = { { "pack", pack_doubles },
					    { "unpack", unpack_doubles },
					    { NULL, NULL } };
	lua_State *lua = luaL_newstate();

	luaL_openlibs(lua);
	luaL_register(lua, "struct", library);
	lua_settop(lua, 0);
	if (luaL_dostring(lua, fake_commands) ||
	    luaL_loadstring(lua, script_source(SCRIPT_BUCKETS)))
		lua_error(lua);
	return lua;
}

static void set_list(lua_State *lua, const char *name, const struct blob *words, size_t count)
{
	lua_createtable(lua, (int)count, 0);
	for (size_t i = 0; i < count; i++) {
		lua_pushlstring(lua, words[i].data, words[i].size);
		lua_rawseti(lua, -2, (int)i + 1);
	}
	lua_setglobal(lua, name);
}

/* The answer lasts until the next call. */
static struct blob fake_redis_run(lua_State *lua, const struct script_call *call, uint64_t now_ns)
{
	uint64_t now_us = now_ns / NS_PER_US;
	struct blob answer;

	lua_settop(lua, 1);
	lua_pushnumber(lua, 1.8e15 + (double)now_us);
	lua_setglobal(lua, "now_us");
	set_list(lua, "KEYS", call->words, call->key_count);
	set_list(lua, "ARGV", call->words + call->key_count, call->word_count - call->key_count);
	lua_pushvalue(lua, 1);
	lua_call(lua, 0, 1);
	answer.data = lua_tolstring(lua, -1, &answer.size);
	return answer;
}
