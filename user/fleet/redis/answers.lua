-- SPDX-License-Identifier: MIT
-- Carries the hosts' answers to one question; see fleet/questions.h.
--
--   answers  hash: each host to its answer, or to '' once that has been read
--   hosts    sorted set: the hosts, by their last heartbeat; control.lua writes it
--
-- With a host's name and its answer in ARGV, the script stores that. Without, it returns a name and
-- an answer for each live host whose answer has not been read. That is '' if it has none yet, or if
-- this reply has no room for it.

local answers, hosts = unpack(KEYS)
local ANSWERS_LAST, HOST_COUNTS_FOR, MOST_HOSTS, ROOM = 10000, 10000, 2000, 655360
local call = redis.call

if #ARGV > 0 then
  call('HSET', answers, ARGV[1], ARGV[2])
  return call('PEXPIRE', answers, ANSWERS_LAST)
end

local now = call('TIME')[1] * 1000
local reply, room = {}, ROOM
for _, host in ipairs(call('ZRANGEBYSCORE', hosts, now - HOST_COUNTS_FOR, '+inf',
    'LIMIT', 0, MOST_HOSTS)) do
  local answer = call('HGET', answers, host)
  if answer ~= '' then
    if answer and #answer <= room then
      room = room - #answer
      call('HSET', answers, host, '')
    else
      answer = ''
    end
    reply[#reply + 1] = host
    reply[#reply + 1] = answer
  end
end
return reply
