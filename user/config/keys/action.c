// SPDX-License-Identifier: MIT
/* Reads, checks and prints a rule's `action` and `redirect_to`. */
#include <netinet/in.h>
#include <string.h>

#include "base/memory.h"
#include "config/schema.h"

#define PORT_HTTPS 443

const struct keyword action_keywords[] = {
	{ "drop", ACTION_DROP },
	{ "observe", ACTION_OBSERVE },
	{ "reject", ACTION_REJECT },
	{ "redirect", ACTION_REDIRECT },
	{ "respond", ACTION_RESPOND },
	{ "syncookie", ACTION_SYNCOOKIE },
	{ 0 },
};

int read_action(struct reader *reader, const struct node *value, void *rule)
{
	return read_keyword(reader, value, action_keywords, &((struct rule *)rule)->action);
}

int write_action(struct writer *writer, const void *object)
{
	const struct rule *rule = object;

	if (rule->redirect_to[0])
		return write_text(writer, keyword_text(action_keywords, rule->action));
	return write_choice(writer, action_keywords, rule->action);
}

int read_redirect_to(struct reader *reader, const struct node *value, void *rule)
{
	if (!is_interface_name(value->text))
		return fail_value(reader, value, "one interface's name, such as eth1");
	memcpy(((struct rule *)rule)->redirect_to, value->text, strlen(value->text));
	return 0;
}

int write_redirect_to(struct writer *writer, const void *object)
{
	const struct rule *rule = object;

	return rule->redirect_to[0] ? write_text(writer, rule->redirect_to) : 0;
}

static bool matches_only_new_tcp(const struct match *match)
{
	static const uint64_t tcp[ARRAY_SIZE(match->protocols[0])] = { 1 << IPPROTO_TCP };

	return !memcmp(match->protocols[HG_IPV4], tcp, sizeof(tcp)) && match_only_opens(match);
}

int action_check(const struct rule *rule, struct error *err)
{
	if (rule->always && rule->action != ACTION_DROP &&
	    !(rule->always == ALWAYS_DROP && rule->action == ACTION_OBSERVE))
		return fail(
			err, EINVAL,
			"action \"%s\" has no meaning beside `always`; only `always: drop` can have one, and that is `observe`",
			keyword_text(action_keywords, rule->action));
	if (rule->action == ACTION_REDIRECT && !rule->redirect_to[0])
		return fail(
			err, EINVAL,
			"action \"redirect\" needs an interface; add `redirect_to: IFACE` to the rule in the file");
	if ((rule->action == ACTION_RESPOND || rule->action == ACTION_SYNCOOKIE) &&
	    !matches_only_new_tcp(&rule->match))
		return fail(
			err, EINVAL,
			"action \"%s\" is for new TCP connections; give the rule `match: {proto: tcp, new: true}`, or use `%s`",
			keyword_text(action_keywords, rule->action),
			rule->action == ACTION_RESPOND ? "reject" : "drop");
	if (rule->action == ACTION_RESPOND && rule->limit.rate.unit == UNIT_BYTES)
		return fail(
			err, EINVAL,
			"action \"respond\" counts connections, and \"%s\" counts bytes; use a rate such as 20/s",
			rate_text(&rule->limit.rate).s);
	return 0;
}

int action_review(struct reader *reader, const struct node *node, const struct rule *rule)
{
	if (rule->always == ALWAYS_PASS && node_key(node, "action"))
		return fail_at(
			reader, node_key(node, "action"),
			"key \"action\" has no meaning beside `always: pass`; remove one of them");
	if (rule->redirect_to[0] && !node_key(node, "action"))
		return fail_at(
			reader, node_key(node, "redirect_to"),
			"redirect_to %s does nothing by itself; add `action: redirect`, or `action: drop` to keep it for `headgate set`",
			quoted(rule->redirect_to).s);
	if (rule_drops_instead(reader->config, rule))
		warn_at(reader, node_key(node, "action"),
			"with `libxdp` this action cannot answer, so the rule drops instead");
	if (rule->action == ACTION_RESPOND && spans_hold(&rule->match.ports, PORT_HTTPS) &&
	    !spans_hold(&reader->config->responder_tls.ports, PORT_HTTPS))
		warn_at(reader, node_key(node, "action"),
			"HTTPS clients of port 443 will get no answer; add `responder: {tls: {ports: [443], cert: FILE, key: FILE}}`");
	return 0;
}
