// SPDX-License-Identifier: MIT
/* The JSON form of struct fleet_hosts. Its members' names are released, so they must not change. */
#include "control/status/hosts.h"

static void host_members(struct codec *codec, void *object)
{
	struct fleet_host *host = object;

	codec_string(codec, "name", &host->name, REQUIRED);
	codec_bool(codec, "self", &host->self, REQUIRED);
	codec_bool(codec, "live", &host->live, REQUIRED);
	codec_real(codec, "last_sync_seconds", &host->last_sync_seconds, REQUIRED);
	codec_string(codec, "rules", &host->rules_digest, REQUIRED);
	codec_bool(codec, "rules_agree", &host->rules_agree, REQUIRED);
}

static void hosts_members(struct codec *codec, void *object)
{
	struct fleet_hosts *hosts = object;

	codec_string(codec, "namespace", &hosts->namespace, REQUIRED);
	codec_bool(codec, "rules_agree", &hosts->rules_agree, REQUIRED);
	codec_array(codec, "hosts", &hosts->items, &hosts->count, host_members, REQUIRED);
}

json_t *fleet_hosts_encode(const struct fleet_hosts *hosts)
{
	return codec_encode(hosts_members, hosts);
}

int fleet_hosts_decode(const json_t *json, struct fleet_hosts *hosts, struct error *err)
{
	return codec_decode(hosts_members, json, hosts, err);
}

void cleanup_fleet_hosts(struct fleet_hosts *hosts)
{
	codec_free(hosts_members, hosts);
}
