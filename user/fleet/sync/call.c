// SPDX-License-Identifier: MIT
/* One call of buckets.lua: sends a batch of reports, and writes the resulting quotas to XDP. */
#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "fleet/sync/internal.h"

struct sync_call {
	struct sync *sync;
	unsigned int shard;
	uint64_t sent_ns;
	size_t count;
	struct tracked_source *tracked[];
};

void sync_send(struct sync *sync, unsigned int shard, struct tracked_source *const *tracked,
	       size_t count, uint64_t now_ns)
{
	const struct fleet_config *config = sync->config;
	struct sync_call *call =
		xcalloc(1, sizeof(*call) + count * sizeof(struct tracked_source *));
	struct text decay_s = text_format("%.3f", throttling_decay_s(config->interval_ns));
	struct report reports[HG_QUOTA_OP_BATCH];
	struct blob words[HG_QUOTA_OP_BATCH + 2];
	size_t keys = count ?: 1;
	struct text probe;

	*call = (struct sync_call){ sync, shard, now_ns, count };
	for (size_t i = 0; i < count; i++) {
		struct tracked_source *source = call->tracked[i] = tracked[i];

		words[i] = (struct blob){ source->redis_key, source->redis_key_size };
		reports[i] = report_make(&source->limit, source->used - source->reported,
					 source->throttled, now_ns - source->reported_ns,
					 config->interval_ns);
		/* Only a charge is stored, and so takes the overflow away from other hosts. */
		source->light =
			reports[i].used > 0 && !source->throttled &&
			reports[i].used <= light_usage(&source->limit, &sync->fleet->validity);
		source->reported = source->used;
		source->reported_ns = now_ns;
		source->throttled = false;
		source->in_flight = true;
	}
	if (!count) {
		probe = text_format(KEY_PREFIX_FORMAT "{%u}:probe", config->namespace, shard);
		words[0] = (struct blob){ probe.s, strlen(probe.s) };
		reports[0] = (struct report){ .throttling = 1, .rate = 1, .capacity = 1 };
		sync->probing |= 1ULL << shard;
	}
	words[keys] = (struct blob){ reports, keys * sizeof(*reports) };
	words[keys + 1] = (struct blob){ decay_s.s, strlen(decay_s.s) };

	sync->in_flight += count;
	sync->stats.calls++;
	sync->stats.reports += count;
	if (!sync->io.send(sync->io.context,
			   &(struct script_call){ SCRIPT_BUCKETS, shard, words, keys, keys + 2 },
			   call))
		sync_answer(call, -EIO, (struct blob){ 0 });
}

/* Returns the operation that gives @source its next quota, or credit in place of one. */
static struct hg_quota_op op_for(const struct sync_call *call, struct tracked_source *source,
				 struct shared_balance balance)
{
	struct sync *sync = call->sync;
	struct hg_quota_op op = { .key = source->key,
				  .tracked_since_ns = source->tracked_since_ns,
				  .used = source->reported,
				  .kind = HG_QUOTA_OP_SET_CREDIT };

	if (source->light)
		op.credit = credit_make(&source->limit, balance, &sync->fleet->validity,
					source->reported, round_start_ns(sync, call->sent_ns));
	if (source->light && op.credit.tokens)
		return op;
	op.kind = balance.level < source->limit.burst ? HG_QUOTA_OP_SET : HG_QUOTA_OP_SET_FULL;
	source->repayment.active_ns = source->active_ns;
	op.quota = repayment_quota(&source->repayment, &source->limit, balance,
				   &sync->fleet->validity, source->reported, call->sent_ns,
				   sync->grace_ns, erand48(sync->random));
	return op;
}

static void set_quotas(const struct sync_call *call, const char *balances)
{
	struct sync *sync = call->sync;
	struct hg_quota_op ops[HG_QUOTA_OP_BATCH];

	for (size_t i = 0; i < call->count; i++) {
		struct tracked_source *source = call->tracked[i];
		struct shared_balance balance =
			balance_read(balances + i * sizeof(struct shared_balance), &source->limit);

		ops[i] = op_for(call, source, balance);
		source->exhausted = balance.level < source->limit.packet || balance.throttled > 1 ||
				    source->repayment.began_ns;
	}
	if (call->count)
		sync->io.run_quota_ops(sync->io.context, ops, call->count);
	for (size_t i = 0; i < call->count; i++)
		call->tracked[i]->ended = call->tracked[i]->ended_in_xdp =
			ops[i].kind == HG_QUOTA_OP_ENDED;
}

void sync_answer(struct sync_call *call, int code, struct blob answer)
{
	struct sync *sync = call->sync;
	uint64_t shard = 1ULL << call->shard;

	if (!code && answer.size != (call->count ?: 1) * sizeof(struct shared_balance))
		code = -EIO;
	if (code)
		sync->stats.failed_calls++;
	else
		set_quotas(call, answer.data);

	if (code == -EAGAIN)
		sync->migrating_until_ns[call->shard] = call->sent_ns + sync->grace_ns;
	if (code && code != -EAGAIN) {
		sync->failing |= shard;
	} else {
		sync->failing &= ~shard;
		sync->answered |= shard;
	}
	if (!call->count)
		sync->probing &= ~shard;
	for (size_t i = 0; i < call->count; i++)
		call->tracked[i]->in_flight = false;
	sync->in_flight -= call->count;
	free(call);
}
