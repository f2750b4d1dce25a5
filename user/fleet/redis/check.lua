-- SPDX-License-Identifier: MIT
-- Tries every command that the other scripts need on the scratch key KEYS[1], and deletes it.
-- Returns the eviction policy if it can lose keys, 'noeviction' if not, or '' if INFO is forbidden.

local call, key = redis.call, KEYS[1]

-- Redis checks `maxmemory` only at a script's first write, so that write must be one that
-- allocates.
call('TIME')
call('PSETEX', key, 1000, '')
call('PEXPIRE', key, 1000)
call('DEL', key)

-- The remaining commands change nothing, or are undone at once, so a refusal leaves no key behind.
call('TYPE', key)
call('MGET', key)
call('HGET', key, '')
call('HMGET', key, '')
call('HLEN', key)
call('HDEL', key, '')
call('ZCARD', key)
call('ZCOUNT', key, 0, 0)
call('ZRANGEBYSCORE', key, 0, 0)
call('ZREVRANGE', key, 0, 0)
call('ZREM', key, '')
call('HSET', key, '', '')
call('DEL', key)
call('ZADD', key, 0, '')
call('DEL', key)

local memory = redis.pcall('INFO', 'memory')
if type(memory) ~= 'string' then return '' end
if memory:match('\nmaxmemory:(%d+)') == '0' then return 'noeviction' end
return memory:match('\nmaxmemory_policy:([%w-]+)') or ''
