/* SPDX-License-Identifier: MIT */
/* Sets the odds with which the XDP program samples packets, and reads what it reports. */
#pragma once

#include "dataplane/dataplane.h"

typedef void sample_handler(const struct hg_sample *sample, void *argument);

struct sampler;

/* Discards the samples that an earlier daemon left in the ring. */
int sampler_open(struct dataplane *dataplane, sample_handler *handler, void *argument,
		 struct sampler **out, struct error *err);

/* Stops the sampling. Takes NULL. */
void sampler_close(struct sampler *sampler);

struct sampler_pace {
	uint32_t budget; /* samples in a round, on all CPUs together; 0 stops the sampling */
	uint64_t round_ns;
	bool is_thrifty; /* Heavy traffic gets fewer samples than the budget allows. */
};

/* Sets the odds for one round, by the traffic since the last call. */
void sampler_set_odds(struct sampler *sampler, const struct sampler_pace *pace);

/* Calls the handler for every record that is in the ring. */
void sampler_drain(struct sampler *sampler);

/* Returns the rule that decided @sample, or NULL if none did, or it is gone. */
const struct hg_rule *sample_rule(const struct hg_policy *policy, const struct hg_sample *sample);

/* Returns the name of a sample's reason, or "(removed)" if its rule is gone. */
const char *sample_reason_name(const struct hg_policy *policy, uint32_t reason);

/* Returns whether the parser found @sample sound, so that all of its headers are valid. */
static inline bool sample_is_sound(const struct hg_sample *sample)
{
	return sample->headers.has_addresses && sample->reason != HG_REASON_MALFORMED;
}
