// SPDX-License-Identifier: MIT
#include "control/rules/commit_confirm.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/clock.h"
#include "control/rules/saved_rules.h"

/* It holds the two digests, and the Unix time of the revert in milliseconds or 0, all in hex. */
#define RECORD "commit-confirm"

/* Version 0.2.0 wrote "sha256-" and the first digest here, for a file that was not to be taken. */
#define OLD_RECORD "unconfirmed"

static uint64_t shorten(const unsigned char *digest)
{
	uint64_t start;

	memcpy(&start, digest, sizeof(start));
	return be64toh(start);
}

uint64_t fingerprint_digest(const char *text)
{
	unsigned char digest[SHA256_DIGEST_LENGTH];

	return shorten(SHA256((const unsigned char *)text, strlen(text), digest));
}

struct fingerprint fingerprint_of(const struct config_files *files, const struct config *config)
{
	CLEANUP(free) char *text = config ? config_text(config) : NULL;
	const struct file *file = files_rules(files);
	unsigned char digest[2 * SHA256_DIGEST_LENGTH]; /* of the files so far, and of the next */

	SHA256((const unsigned char *)file->data, file->size, digest);
	for (size_t i = 0; (file = files_included(files, i)); i++) {
		SHA256((const unsigned char *)file->data, file->size,
		       digest + SHA256_DIGEST_LENGTH);
		SHA256(digest, sizeof(digest), digest);
	}
	return (struct fingerprint){ shorten(digest), text ? fingerprint_digest(text) : 0 };
}

bool fingerprint_matches(struct fingerprint a, struct fingerprint b)
{
	return a.bytes == b.bytes || (a.meaning && a.meaning == b.meaning);
}

uint64_t commit_confirm_left_ns(const struct commit_confirm *commit_confirm)
{
	if (commit_confirm->phase != COMMIT_CONFIRM_PENDING)
		return FOREVER_NS;

	uint64_t now_ns = clock_ns(commit_confirm->clock);

	return commit_confirm->revert_ns > now_ns ? commit_confirm->revert_ns - now_ns : 0;
}

struct commit_confirm commit_confirm_load(const char *state_dir)
{
	struct text record = saved_note_read(state_dir, RECORD);
	struct commit_confirm found = { .clock = CLOCK_REALTIME };
	char *rest;

	if (!*record.s)
		sscanf(saved_note_read(state_dir, OLD_RECORD).s, "sha256-%16s", record.s);
	if (!*record.s)
		return found;
	found.unconfirmed.bytes = strtoull(record.s, &rest, 16);
	found.unconfirmed.meaning = strtoull(rest, &rest, 16);
	found.revert_ns = strtoull(rest, NULL, 16) * NS_PER_MS;
	found.phase =
		found.revert_ns > unix_ns() ? COMMIT_CONFIRM_PENDING : COMMIT_CONFIRM_REVERTED;
	return found;
}

int commit_confirm_save(const char *state_dir, const struct commit_confirm *commit_confirm,
			struct error *err)
{
	const struct fingerprint *file = &commit_confirm->unconfirmed;
	const uint64_t left_ns = commit_confirm_left_ns(commit_confirm);
	/* A revert that has come has the time 0, which no slow clock can make pending again. */
	const uint64_t revert_unix_ms =
		left_ns == FOREVER_NS ? 0 : (unix_ns() + left_ns) / NS_PER_MS;
	const struct text record = text_format("%" PRIx64 " %" PRIx64 " %" PRIx64, file->bytes,
					       file->meaning, revert_unix_ms);
	const bool is_needed = file->bytes || file->meaning;

	if (is_needed && saved_note_write(state_dir, RECORD, record.s, err))
		return -EIO;
	if (commit_confirm->phase == COMMIT_CONFIRM_NONE)
		saved_rules_remove(state_dir, SAVED_EARLIER);
	if (!is_needed)
		saved_file_remove(state_dir, RECORD);
	saved_file_remove(state_dir, OLD_RECORD);
	return 0;
}
