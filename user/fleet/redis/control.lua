-- SPDX-License-Identifier: MIT
-- One exchange with a host: takes its heartbeat and its changes to the fleet's bans, trust and
-- settings, and returns the changes that it has not read. fleet/entries/wire.c builds ARGV and
-- reads the answer. Without ARGV, the script only lists the hosts.
--
--   entries  hash: each entry's name to its record; also '.generation' and '.head'
--   log      sorted set: the names, by the position of their last change; the head is the highest
--   expiry   sorted set: the names, by when their record may be deleted
--   hosts    sorted set: the hosts, by their last heartbeat
--   digests  hash: each host to the digest of its rules
--
-- A record is a struct record (fleet_entry.h) followed by a text. Its times travel as
-- milliseconds from now, and are stored on Redis's clock, so no host's clock matters. The highest
-- version of a name wins. A lifted entry stays as a tombstone for as long as an older version could
-- last, so that a host which still has that version cannot bring it back. The text of a ban or
-- trust is followed by a zero byte and its `extends_from` (fleet_entry.h).
--
-- Hosts of version 0.1.0 run their own script on the same keys, so the formats must not change.

local entries, log, expiry, hosts, digests = unpack(KEYS)
local PAGE, LONGEST_NAME, LONGEST_RECORD, MOST_ENTRIES = 500, 200, 600, 2200000
local HOUR = 3600000
local KEYS_LAST, TOMBSTONES_LAST, HOST_COUNTS_FOR = 7 * 24 * HOUR, 365 * 24 * HOUR, 10000
local RESERVED, LIFTED = '[headgate ', '[headgate lifted]' -- as in fleet_entry.h
local FOREVER = 2 ^ 49 -- An entry that expires after this was made to last forever.

local call = redis.call
local clock = call('TIME')
local now_us = clock[1] * 1e6 + clock[2]
local now = math.floor(now_us / 1000)
local version_ceiling = 2 ^ 52 + now_us -- as is_version() in wire.c

local function whole(number)
  return string.format('%.0f', number)
end

if #ARGV == 0 then
  local found = call('ZREVRANGE', hosts, 0, 3999, 'WITHSCORES')
  local list = {}
  for i = 1, #found, 2 do
    local digest = (call('HGET', digests, found[i]) or ''):match('^%Z*')
    list[#list + 1] = { found[i], now - found[i + 1], digest }
  end
  return list
end

local host, digest, instance, known_generation = unpack(ARGV, 1, 4)
local known_head, cursor = tonumber(ARGV[5]), tonumber(ARGV[6])
local backlog, page_size = tonumber(ARGV[7]), tonumber(ARGV[8])
local FIRST_CHANGE = 9

-- A key of the wrong type would make every exchange fail.
for i, kind in ipairs { 'hash', 'zset', 'zset', 'zset', 'hash' } do
  local found = call('TYPE', KEYS[i]).ok
  if found ~= kind and found ~= 'none' then call('DEL', KEYS[i]) end
end

-- Each exchange records the daemon's instance and the log's head, after the host's digest and a
-- zero byte, where 0.1.0 stops reading. Another instance there reveals two hosts with one name.
local last_exchange = call('HGET', digests, host)
local last_instance, last_head = (last_exchange or ''):match('%z(%x+) (%d+)$')

-- A new generation makes every host read everything, and send what Redis lacks. One starts when
-- keys were lost or damaged, or when a failover lost changes that this host has seen. To detect the
-- latter, the head that the host knows is also compared with the one recorded at its last exchange,
-- because other hosts may have advanced the log's own head since the failover.
local generation, head = unpack(call('HMGET', entries, '.generation', '.head'))
local count = call('ZCARD', log)
head = tonumber(head)
if not (generation and generation:match('^%d+$') and #generation < 20 and head and head < 2 ^ 53)
    or call('HLEN', entries) ~= count + 2 or call('ZCARD', expiry) ~= count then
  call('DEL', entries, log, expiry)
  generation, head, count = nil, 0, 0
end
if not generation or (generation == known_generation and
    known_head > math.min(head, last_exchange and (tonumber(last_head) or head) or 0)) then
  generation = whole(now_us)
  call('HSET', entries, '.generation', generation, '.head', whole(head))
end
-- A host reads new changes forwards from `cursor`, and older ones backwards from `backlog`. So a
-- host that has everything to read still gets the latest changes first.
if generation ~= known_generation then cursor, backlog = head, head end

-- Returns an entry's version, expiry, time of deletion and text. Returns nothing if it is missing,
-- or if no host could have written it.
local function read(name)
  local record = #name <= LONGEST_NAME and call('HGET', entries, name)
  if record and #record >= 24 and #record <= LONGEST_RECORD then
    local version, expires, keep = struct.unpack('<ddd', record)
    local text = record:sub(25)
    if version < version_ceiling and keep >= expires then
      -- Version 0.1.0 writes a tombstone with no text, which expires at the time of its version.
      if text == LIFTED or (text == '' and expires == math.floor(version / 1000)) then
        return version, 0, keep, LIFTED
      end
      return version, expires, keep, text
    end
  end
end

-- Delete one page of the records that need no longer be kept.
for _, name in ipairs(call('ZRANGEBYSCORE', expiry, '-inf', now, 'LIMIT', 0, PAGE)) do
  call('HDEL', entries, name)
  call('ZREM', log, name)
  call('ZREM', expiry, name)
  count = count - 1
end

local answer, FIELDS = {}, 12
for i = 1, FIELDS do answer[i] = 0 end

-- Appends an entry to the answer, unless `version` is nil. Returns how many it appended.
local function send(name, version, expires, keep, text)
  if not version then return 0 end
  answer[#answer + 1] = name
  answer[#answer + 1] = struct.pack('<ddd', version, expires - now, keep - now) .. text
  return 1
end

local function send_page(page)
  local sent = 0
  for i = 1, #page, 2 do sent = sent + send(page[i], read(page[i])) end
  return sent
end

-- Fill one page with new changes, and then with the backlog.
local page = call('ZRANGEBYSCORE', log, '(' .. whole(cursor), whole(head), 'WITHSCORES',
  'LIMIT', 0, page_size)
local news, room = send_page(page), page_size - #page / 2
cursor = room == 0 and tonumber(page[#page]) or head

if backlog > 0 and room > 0 then
  local newer = call('ZCOUNT', log, '(' .. whole(backlog), '+inf')
  page = call('ZREVRANGE', log, newer, newer + room - 1, 'WITHSCORES')
  send_page(page)
  backlog = #page == 2 * room and math.max(math.ceil(page[#page]) - 1, 0) or 0
end

-- A ban keeps the reason that came with its later end, unless that is empty. Trust stays a
-- gateway's only while nobody else has given it.
local function extended_text(name, text, old_text, is_longer)
  if name:sub(1, 6) == 'trust ' then return text == old_text and text or '' end
  return (old_text == '' or (is_longer and text ~= '')) and text or old_text
end

local function split(stored)
  local text, from = stored:match('^(%Z*)%z(%d+)$')
  return text or stored, tonumber(from)
end

local function is_reserved(text)
  return text:sub(1, #RESERVED) == RESERVED
end

-- Store the host's changes. The answer echoes the winning entry for each name, so that the host has
-- it in its mirror even if Redis loses it straight afterwards.
local changed, refused, echoes, old_head = 0, 0, 0, head
for i = FIRST_CHANGE, #ARGV, 2 do
  local name, text, from = ARGV[i], split(ARGV[i + 1]:sub(25))
  local version, left, keep = struct.unpack('<ddd', ARGV[i + 1])
  local old_version, old_expires, old_keep, old_stored = read(name)
  local old_text, old_from = split(old_stored or '')
  local was_live = old_version ~= nil and old_expires > now

  -- A ban or trust comes with its time negated, and only extends an entry in force.
  local only_extends, is_longer = left < 0, true
  left = math.abs(left)
  if only_extends then from = old_from or (old_version or 0) + 1 end
  if only_extends and was_live and not is_reserved(old_text) then
    local is_timed = now + left < FOREVER
    is_longer = old_expires < math.min(now + left, FOREVER)
    if not is_longer then left, keep = old_expires - now, old_keep - now end
    text = extended_text(name, text, old_text, is_longer)
    -- This version loses, so the entry stays as it is. A ban forever must outlast any lost lift.
    if is_timed and not is_longer and text == old_text then version = old_version end
  end

  -- A ban that was made while Redis lacked a longer one extends that when the two meet, whichever
  -- of them comes back first.
  if old_version and not is_reserved(text) and not is_reserved(old_text) then
    local is_back = old_from and old_from <= version and version < old_version and
      left > 0 and old_expires < math.min(now + left, FOREVER)
    local was_back = from and from <= old_version and old_version < version and
      now + left < math.min(old_expires, FOREVER)
    if is_back or was_back then
      version, from = math.max(version, old_version) + 1, math.max(from or 1, old_from or 1)
      left, keep = math.max(left, old_expires - now), math.max(keep, old_keep - now)
      text = extended_text(name, text, old_text, is_back)
    end
  end

  -- A new change has no version yet. It carries the negative of the highest one that its host has
  -- seen, and gets one above that.
  if version <= 0 then
    version = math.max(now_us, 1 - version, (old_version or 0) + 1)
    keep = math.max(left, math.min(math.max(keep, (old_keep or 0) - now), TOMBSTONES_LAST))
  end
  if not old_version and count >= MOST_ENTRIES then
    refused = refused + 1
  elseif version > (old_version or 0) then
    if only_extends then
      if is_longer then changed = changed + 1 end
    elseif was_live ~= (left > 0) or (was_live and old_text ~= text) then
      changed = changed + 1
    end
    -- An ended entry is stored with expiry 0, so it stays ended if Redis's clock goes back.
    local expires = left > 0 and now + left or 0
    -- Positions follow the clock, so that changes after a failover come after the lost ones.
    head = math.max(head + 1, now_us)
    if from then text = text .. '\0' .. whole(from) end
    call('HSET', entries, name, struct.pack('<ddd', version, expires, now + keep) .. text)
    count = count + call('ZADD', log, whole(head), name)
    call('ZADD', expiry, whole(now + keep), name)
    echoes = echoes + send(name, version, expires, now + keep, text)
  else
    echoes = echoes + send(name, old_version, old_expires, old_keep, old_stored)
  end
end
if head ~= old_head then call('HSET', entries, '.head', whole(head)) end
if cursor == old_head then cursor = head end

-- Record the heartbeat, and forget hosts that have been silent for an hour.
call('ZADD', hosts, now, host)
call('HSET', digests, host, digest .. '\0' .. instance .. ' ' .. whole(head))
for _, name in ipairs(call('ZRANGEBYSCORE', hosts, '-inf', now - HOUR, 'LIMIT', 0, PAGE)) do
  call('ZREM', hosts, name)
  call('HDEL', digests, name)
end
for _, key in ipairs(KEYS) do call('PEXPIRE', key, KEYS_LAST) end

local unread = cursor < head and call('ZCOUNT', log, '(' .. whole(cursor), whole(head)) or 0
if backlog > 0 then unread = unread + call('ZCOUNT', log, '-inf', whole(backlog)) end

-- The order is that of enum answer_field in wire.c.
for i, field in ipairs {
  generation, head, cursor, backlog, unread, now_us,
  call('ZCOUNT', hosts, now - HOST_COUNTS_FOR, '+inf'),
  last_exchange and last_instance ~= instance and 1 or 0, changed, refused, news, echoes,
} do answer[i] = field end
return answer
