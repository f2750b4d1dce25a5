// SPDX-License-Identifier: MIT
/* Prefixes and ranges: whatever is accepted prints as text that reads back the same. */
#include "fuzz.h"
#include "config/prefix/prefix.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(free) char *text = as_text(data, size);
	struct prefix prefix, prefix_again;
	struct range range, range_again;
	struct error err;

	if (!prefix_parse(text, &prefix, &err)) {
		int rc = prefix_parse(prefix_text(&prefix).s, &prefix_again, &err);

		assert(!rc && prefix_equal(&prefix, &prefix_again));
		assert(prefix_range(&prefix).first == prefix.address);
	}
	if (!range_parse(text, &range, &err)) {
		int rc = range_parse(range_text(&range).s, &range_again, &err);

		assert(!rc && range.first <= range.last);
		assert(range_contains(&range, &range_again) &&
		       range_contains(&range_again, &range));
	}
	return 0;
}
