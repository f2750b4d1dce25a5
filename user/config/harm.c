// SPDX-License-Identifier: MIT
#include "config/harm.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

static bool redirects_back(const struct config *config, const struct rule *rule)
{
	for (size_t i = 0; rule->action == ACTION_REDIRECT && i < config->interface_count; i++)
		if (!strcmp(config->interfaces[i], rule->redirect_to))
			return true;
	return false;
}

int rule_check_harm(const struct config *config, const struct rule *rule, struct error *err)
{
	if (redirects_back(config, rule))
		return fail(
			err, EINVAL,
			"rule \"%s\" redirects to %s, which is filtered, so its switch would send the router's traffic to this host; name an interface that is not in `interfaces`",
			rule->name, rule->redirect_to);
	if (rule->action == ACTION_REJECT && match_fits_open_tcp(&rule->match))
		return fail(
			err, EINVAL,
			"rule \"%s\" rejects TCP segments of open connections, which resets them; add `new: true` to its match, leave TCP out of its `proto`, or use `drop`",
			rule->name);
	return 0;
}

static bool does_the_same_harm(const struct config *config, const struct error *harm)
{
	struct error other;

	for (size_t i = 0; config && i < config->rule_count; i++)
		if (rule_check_harm(config, &config->rules[i], &other) &&
		    !strcmp(other.text, harm->text))
			return true;
	return false;
}

int config_check_harm(const struct config *config, const struct config *in_force, struct error *err)
{
	struct error harm;

	for (size_t i = 0; i < config->rule_count; i++)
		if (rule_check_harm(config, &config->rules[i], &harm) &&
		    !does_the_same_harm(in_force, &harm))
			return fail(err, EINVAL, "%s", harm.text);
	return 0;
}
