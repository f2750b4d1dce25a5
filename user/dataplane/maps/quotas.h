/* SPDX-License-Identifier: MIT */
/* The daemon's end of the fleet's maps. */
#pragma once

#include <sys/socket.h>

#include "dataplane/dataplane.h"

struct quotas;

/* False stops this drain after @new_source. */
typedef bool new_source_handler(void *context, const struct hg_new_source *new_source);

int quotas_open(struct dataplane *dataplane, new_source_handler *announced, void *context,
		struct quotas **out, struct error *err);
void quotas_close(struct quotas *quotas);

/* Readable while there are announcements to drain. */
int quotas_fd(const struct quotas *quotas);
void quotas_drain(struct quotas *quotas);

/* At most HG_QUOTA_OP_BATCH. If the kernel refuses, they come back as ended. */
void quotas_run_ops(struct quotas *quotas, struct hg_quota_op *ops, size_t count);

/* While @exempt, no rule or ban refuses the packets of that TCP connection. */
void quotas_exempt(struct quotas *quotas, const struct sockaddr_storage *remote,
		   uint16_t local_port, bool exempt);

bool quotas_find(const struct quotas *quotas, const struct hg_quota_key *key,
		 struct hg_quota_entry *out);
