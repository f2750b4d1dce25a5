-- SPDX-License-Identifier: MIT
-- Picks the one host that posts each event of an incident; see incidents/pager.h.
--
--   page   hash: the fleet's id for the incident, when it began, and the peak that was posted
--   hosts  sorted set: the hosts on which it is open, by when they last said so
--
-- ARGV is a host's name, and its own id, peak and event, which may be ''. The script returns the
-- event that this host must post, or '', and the fleet's id.

local page, hosts = unpack(KEYS)
local host, own_id, peak, own_event = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local HOST_COUNTS_FOR, ONSET, GROWTH_FACTOR, KEYS_LAST = 30, 3, 10, 600000
local call = redis.call

local now = tonumber(call('TIME')[1])
local id, began, posted = unpack(call('HMGET', page, 'id', 'began', 'posted'))

if own_event == 'ended' then
  call('ZREM', hosts, host)
  if call('ZCOUNT', hosts, now - HOST_COUNTS_FOR, '+inf') > 0 then return {'', id or own_id} end
  call('DEL', page, hosts)
  return {'ended', id or own_id}
end

local event = ''
local is_new = own_event == 'started' and call('ZCOUNT', hosts, now - HOST_COUNTS_FOR, '+inf') == 0
-- After Redis has lost its keys, the hosts go on with their incident, and post no second start.
if is_new or not id then
  id, event = own_id, is_new and 'started' or ''
  call('HSET', page, 'id', id, 'began', now, 'posted', peak)
elseif now - tonumber(began) <= ONSET then
  call('HSET', page, 'posted', math.max(peak, tonumber(posted)))
elseif peak >= GROWTH_FACTOR * tonumber(posted) then
  event = 'grew'
  call('HSET', page, 'posted', peak)
end
call('ZADD', hosts, now, host)
call('PEXPIRE', page, KEYS_LAST)
call('PEXPIRE', hosts, KEYS_LAST)
return {event, id}
