-- SPDX-License-Identifier: MIT
-- Charges one host's usage to the shared token buckets and windows, which may go into debt.
--
--   KEYS     one bucket or window for each source
--   ARGV[1]  a struct report for each key (fleet/sync/report.h)
--   ARGV[2]  the time constant, in seconds, with which `throttled` decays
--   result   a struct shared_balance for each key
--
-- `throttled` estimates how many hosts are throttling the source, and each report adds its
-- `throttling` to that. `overflow` is the refill that a full bucket had no room for since its last
-- charge. A report of nothing only reads. Hosts of version 0.1.0 run their own script on the same
-- keys, so the stored formats must not change.

local pack, unpack_doubles, call = struct.pack, struct.unpack, redis.call
local ceil, exp, floor, max, min = math.ceil, math.exp, math.floor, math.max, math.min
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6
local reports, decay_s = ARGV[1], tonumber(ARGV[2])
local stored = call('MGET', unpack(KEYS))
local balances = {}

-- The key expires once it holds nothing that matters: no spent tokens and no throttling hosts.
local function store(i, needed_s, value)
  needed_s = needed_s + 3 * decay_s
  local ttl_ms = needed_s < 1e9 and needed_s * 1000 + 1 or 1e12
  call('PSETEX', KEYS[i], string.format('%d', ttl_ms), value)
end

local function charge_bucket(i, used, throttling, rate, capacity)
  -- A key outlives its refill by three time constants, so a missing bucket has overflowed for that
  -- long. One of them is left for the difference between the capacities of two reports.
  local level, throttled = capacity + 2 * decay_s * rate, 0

  -- A stored value that no host could have written counts as missing. That includes NaN, which
  -- fails every comparison.
  if stored[i] and #stored[i] == 32 then
    local old_level, at, old_throttled, old_rate = unpack_doubles('<dddd', stored[i])
    -- If the rate was lowered, scale a debt down so that it takes no longer to repay.
    if old_rate > rate and old_level < 0 then old_level = old_level * rate / old_rate end
    if old_level > -65536 * capacity and at > 0
        and old_throttled >= 0 and old_throttled < 65536 then
      -- After a failover, the new master's clock may be behind the stored time.
      local elapsed = at < now and now - at or 0
      level = old_level + rate * elapsed
      throttled = old_throttled * exp(-elapsed / decay_s)
    end
  end

  local overflow = 0
  if level > capacity then level, overflow = capacity, level - capacity end

  if used > 0 or throttling > 0 then
    level, throttled = level - used, throttled + throttling
    store(i, (capacity - level) / rate, pack('<dddd', level, now, throttled, rate))
  end
  return pack('<ddddd', level, throttled, 0, 0, overflow)
end

-- Charges a fixed or sliding window (`sliding` is 0 or 1). A count above the limit is a debt, which
-- is carried into the next windows.
local function charge_window(i, used, throttling, limit, period, sliding, span)
  local number, previous, current, throttled = floor(now / period), 0, 0, 0

  if stored[i] and #stored[i] == 40 then
    local old_previous, old_current, at, old_throttled, old_limit =
      unpack_doubles('<ddddd', stored[i])
    -- If the limit was lowered, what was spent fills the new limit at most, and a debt is scaled so
    -- that it takes as many windows to repay as before.
    if old_limit > limit and old_current > limit then
      old_current = limit * max(old_current / old_limit, 1)
    end
    if old_previous >= 0 and old_current >= 0 and old_current < 65536 * limit and at > 0
        and old_throttled >= 0 and old_throttled < 65536 then
      local ended = number - floor(at / period)
      previous, current = min(old_previous, limit), old_current
      if ended > 0 then
        previous = min(max(current - (ended - 1) * limit, 0), limit)
        current = max(current - ended * limit, 0)
      end
      throttled = old_throttled * exp(-max(now - at, 0) / decay_s)
    end
  end

  if used > 0 or throttling > 0 then
    -- A report may span the start of this window. Charge as much as fits to the earlier ones.
    local earlier = number - floor((now - span) / period)
    local late = min(used, max(earlier * limit - previous, 0))
    previous, current = min(previous + late, limit), current + used - late
    throttled = throttled + throttling
    store(i, (number + 1 + ceil(current / limit)) * period - now,
      pack('<ddddd', previous, current, now, throttled, limit))
  end

  local left = (number + 1) * period - now
  return pack('<ddddd', limit - current - sliding * floor(previous * left / period), throttled,
    left, previous, 0)
end

for i = 1, #KEYS do
  local used, throttling, rate, capacity, period, sliding, span =
    unpack_doubles('<ddddddd', reports, 56 * i - 55)

  balances[i] = period > 0 and charge_window(i, used, throttling, capacity, period, sliding, span)
    or charge_bucket(i, used, throttling, rate, capacity)
end
return table.concat(balances)
