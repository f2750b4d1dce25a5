// SPDX-License-Identifier: MIT
#include "observe/floods/calm_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define FORMAT "headgate calm 2"
#define FORMAT_1 "headgate calm 1"

/* The file is this, and then each hour's samples. */
struct stored_record {
	char format[sizeof(FORMAT)];
	double watched_seconds;
	struct stored_hour {
		double seconds, busy_seconds, busy_packets, threshold, busiest_source_per_s;
		uint64_t sample_count;
	} hours[CALM_HOURS];
};

struct stored_sample {
	struct hg_headers headers;
	float weight;
	uint32_t time_ms;
};

struct stored_sample_1 {
	struct hg_headers headers;
	uint8_t payload_and_length[136];
	float weight;
	uint32_t second;
};

_Static_assert(sizeof(struct stored_sample) == 64 && sizeof(struct stored_sample_1) == 200,
	       "stored layout");

static bool write_record(const struct calm_record *record, FILE *out)
{
	struct stored_record stored = { .format = FORMAT,
					.watched_seconds = record->watched_seconds };

	for (size_t i = 0; i < CALM_HOURS; i++) {
		const struct calm_hour *hour = &record->hours[i];

		stored.hours[i] = (struct stored_hour){ hour->traffic.seconds,
							hour->busy_seconds,
							hour->busy_packets,
							hour->traffic.threshold,
							hour->traffic.busiest_source_per_s,
							hour->traffic.count };
	}
	fwrite(&stored, sizeof(stored), 1, out);
	for (const struct calm_hour *hour = record->hours; hour < record->hours + CALM_HOURS;
	     hour++)
		for (size_t i = 0; i < hour->traffic.count; i++) {
			const struct packet_sample *sample = &hour->traffic.samples[i];
			const struct stored_sample kept = { sample->packet.headers, sample->weight,
							    sample->time_ms };

			fwrite(&kept, sizeof(kept), 1, out);
		}
	return !fflush(out) && !ferror(out) && !fsync(fileno(out));
}

static char *staged_path(const char *path)
{
	return xasprintf("%s.new", path);
}

int calm_file_save(const struct calm_record *record, const char *path, struct error *err)
{
	CLEANUP(free) char *staged = staged_path(path);
	const int fd = open(staged, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	CLEANUP(fclose) FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

	if (out && write_record(record, out) && !rename(staged, path))
		return 0;

	int rc = fail(err, errno, "cannot save the record of calm traffic as %s: %m", path);

	unlink(staged);
	return rc;
}

static bool is_amount(double value)
{
	return value >= 0 && value < 1e15;
}

static bool read_stored_sample(FILE *in, bool is_format_1, struct stored_sample *out)
{
	struct stored_sample_1 old;

	if (!is_format_1)
		return fread(out, sizeof(*out), 1, in) == 1;
	if (fread(&old, sizeof(old), 1, in) != 1)
		return false;
	*out = (struct stored_sample){ old.headers, old.weight, old.second * MS_PER_S };
	return true;
}

static bool is_sample(const struct stored_sample *sample)
{
	return sample->headers.family < HG_FAMILIES &&
	       sample->headers.address_kind < HG_ADDRESS_KINDS && sample->weight >= 1 &&
	       is_amount(sample->weight);
}

static bool read_hour(const struct stored_hour *stored, size_t capacity, FILE *in, bool is_format_1,
		      struct calm_hour *hour)
{
	struct stored_sample sample;

	*hour = (struct calm_hour){ { .capacity = capacity,
				      .seconds = stored->seconds,
				      .busiest_source_per_s = stored->busiest_source_per_s },
				    stored->busy_seconds,
				    stored->busy_packets };
	if (!is_amount(stored->seconds) || !is_amount(stored->busy_seconds) ||
	    !is_amount(stored->busy_packets) || !is_amount(stored->threshold) ||
	    !is_amount(stored->busiest_source_per_s) || stored->sample_count > capacity ||
	    (stored->sample_count && stored->seconds < 0.1))
		return false;
	for (size_t i = 0; i < stored->sample_count; i++) {
		if (!read_stored_sample(in, is_format_1, &sample) || !is_sample(&sample))
			return false;
		traffic_add(&hour->traffic,
			    &(struct packet_sample){ .packet = { .headers = sample.headers,
								 .payload_is_lost = true },
						     .weight = sample.weight,
						     .time_ms = sample.time_ms });
	}
	hour->traffic.threshold = stored->threshold;
	return true;
}

static bool read_record(FILE *in, struct calm_record *record, bool *is_format_1)
{
	struct stored_record stored;

	if (fread(&stored, sizeof(stored), 1, in) != 1 || !is_amount(stored.watched_seconds))
		return false;
	*is_format_1 = !memcmp(stored.format, FORMAT_1, sizeof(FORMAT_1));
	if (!*is_format_1 && memcmp(stored.format, FORMAT, sizeof(FORMAT)) != 0)
		return false;
	for (size_t i = 0; i < CALM_HOURS; i++)
		if (!read_hour(&stored.hours[i], i ? OLDER_HOUR_SAMPLES : NEWEST_HOUR_SAMPLES, in,
			       *is_format_1, &record->hours[i]))
			return false;
	record->watched_seconds = stored.watched_seconds;
	return true;
}

int calm_file_load(struct calm_record *record, const char *path, struct error *err)
{
	CLEANUP(free) char *staged = staged_path(path);
	CLEANUP(calm_record) struct calm_record read = { 0 };
	bool is_format_1 = false;

	unlink(staged);

	CLEANUP(fclose) FILE *in = fopen(path, "re");

	if (!in)
		return errno == ENOENT ? 0 : fail(err, errno, "cannot read %s: %m", path);
	if (!read_record(in, &read, &is_format_1)) {
		unlink(path);
		return fail(
			err, EBADMSG,
			"%s is damaged, or from a newer headgate; the record of calm traffic starts again",
			path);
	}
	*record = TAKE(read, (struct calm_record){ 0 });

	const int rc = is_format_1 ? calm_file_save(record, path, err) : 0;

	/* The payloads go even if the disk is full. The next save brings the rest back. */
	if (rc)
		unlink(path);
	return rc;
}
