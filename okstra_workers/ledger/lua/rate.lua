-- Count one request against a token's allowance for this minute. Gives 0, or the seconds until it is renewed.
-- It stands alone, without the library: it runs for every request.

local count = redis.call('INCR', KEYS[1])
-- More than a minute is left only if the clock was set back.
if count == 1 or redis.call('TTL', KEYS[1]) > 60 then redis.call('EXPIRE', KEYS[1], 60) end
return count > tonumber(ARGV[1]) and math.max(1, redis.call('TTL', KEYS[1])) or 0
