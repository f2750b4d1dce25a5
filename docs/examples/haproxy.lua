-- The action `lua.headgate ban|trust TIME` of haproxy.cfg, which reports the client's address.

local fleet = os.getenv("HEADGATE_FLEET") or "false"
local details = { ban = ', "owner": "haproxy", "reason": "too many 401s or 429s"', trust = "" }

local function post(route, body)
    local socket = core.tcp()
    local reply

    socket:settimeout(10)
    if socket:connect("unix@/run/headgate/headgate.sock") then
        socket:send(("POST /v1/%s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s"):format(route, #body, body))
        reply = socket:receive("*a")
    end
    socket:close()
    if not (reply or ""):match("^HTTP/1%.%d 200") then
        core.Warning(("headgate did not %s %s: %s"):format(route, body, (reply or ""):match("{.*}") or "no answer"))
    end
end

core.register_action("headgate", { "http-req", "http-res" }, function(txn, route, time)
    local body = ('{"prefixes": ["%s"], "for": "%s", "fleet": %s%s}'):format(txn.f:src(), time, fleet, details[route])

    -- A task of its own sends it, so that no request waits for headgate.
    core.register_task(function() post(route, body) end)
end, 2)
