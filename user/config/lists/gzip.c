// SPDX-License-Identifier: MIT
#include "config/lists/gzip.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

#include "base/headroom.h"

#define GZIP_MAGIC "\x1f\x8b"
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

static void cleanup_inflate(z_stream *stream)
{
	inflateEnd(stream);
}

int gzip_unpack(char **data, size_t *size, size_t max_bytes, struct error *err)
{
	if (strncmp(*data, GZIP_MAGIC, strlen(GZIP_MAGIC)) != 0)
		return 0;

	CLEANUP(inflate) z_stream stream = { .next_in = (Bytef *)*data, .avail_in = *size };
	CLEANUP(free) char *unpacked = NULL;
	size_t used = 0, capacity = 0;
	int result = inflateInit2(&stream, GZIP_WINDOW_BITS);

	while (result == Z_OK) {
		if (used == capacity) {
			capacity = MIN(2 * capacity + BUFSIZ, max_bytes + 1);
			if (headroom_grow(&unpacked, used, capacity + 1, err))
				return -ENOMEM;
		}
		stream.next_out = (Bytef *)unpacked + used;
		stream.avail_out = capacity - used;
		result = inflate(&stream, Z_NO_FLUSH);
		used = capacity - stream.avail_out;
		if (used > max_bytes)
			return -EFBIG;
		/* Files that were joined with cat are valid gzip. */
		if (result == Z_STREAM_END && stream.avail_in)
			result = inflateReset(&stream);
	}
	if (result != Z_STREAM_END || !unpacked)
		return fail(err, EBADMSG, "its gzip data is damaged (%s); fetch it again",
			    result == Z_BUF_ERROR ? "cut short" :
			    stream.msg		  ?:
						    zError(result));
	unpacked[used] = '\0';
	free(*data);
	*data = xreallocarray(take_pointer(unpacked), used + 1, 1);
	*size = used;
	return 0;
}
