// SPDX-License-Identifier: MIT
#include "fleet/amendment_entries.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#define BENEATH "beneath "

static void write_name(const struct amendment *amendment, char name[ENTRY_NAME_SIZE])
{
	const struct setting *setting = &amendment->setting;
	const char *layer = amendment->beneath ? BENEATH : "";

	if (amendment_is_rule(amendment))
		snprintf(name, ENTRY_NAME_SIZE, "%srule %s", layer, setting->rule);
	else
		snprintf(name, ENTRY_NAME_SIZE, "%sset %s %s%s%s", layer, setting->rule,
			 setting->key, setting->has_from ? " " : "",
			 setting->has_from ? prefix_text(&setting->from).s : "");
}

/* Only the spelling that a command would give is taken, because none could lift another. */
static bool read_name(const char *name, struct amendment *out)
{
	struct setting *setting = &out->setting;
	char again[ENTRY_NAME_SIZE];
	struct error ignored;
	struct text from;

	out->beneath = !strncmp(name, BENEATH, strlen(BENEATH));

	const char *rest = name + (out->beneath ? strlen(BENEATH) : 0);
	const int words = sscanf(rest, "set %63s %15s %95s", setting->rule, setting->key, from.s);

	setting->has_from = words == 3;
	if (words < 2 ?
		    sscanf(rest, "rule %63s", setting->rule) != 1 :
		    setting_normalize_key(NULL, setting, &ignored) ||
			    (setting->has_from && prefix_parse(from.s, &setting->from, &ignored)))
		return false;
	write_name(out, again);
	return !strcmp(name, again);
}

bool amendment_from_entry(struct entry *entry, int64_t now_ms, struct amendment *out)
{
	const uint64_t left_ns = entry_left_ns(entry, now_ms);
	int text_start = 0;

	*out = (struct amendment){ .fleet = true, .version = entry->version };
	if (!read_name(entry->name, out))
		return false;
	out->expires_unix_ns = left_ns == FOREVER_NS ? FOREVER_NS : unix_ns() + left_ns;
	out->has_ended = !left_ns;
	if (out->has_ended) {
		out->outcome.fate = entry_is_lifted(entry) ? FATE_LIFTED : FATE_EXPIRED;
	} else if (amendment_is_rule(out)) {
		out->order = strtoll(entry->text, &out->text, 10);
		sscanf(out->text, " %63s %n", out->after, &text_start);
		out->text += text_start;
		if (!strcmp(out->after, "-"))
			*out->after = '\0';
	} else {
		sscanf(entry->text, "%95s %95s", out->setting.value.s, out->replaced_value.s);
		out->baseline = entry->fresh ? BASELINE_OPEN : BASELINE_ISSUERS;
	}
	return true;
}

/* Returns by how many characters the text is too long, which is 0 or less if it fits. */
static int write_change(const struct amendment *amendment, struct entry_change *out)
{
	const uint64_t expires_ns = amendment->expires_unix_ns;
	int length;

	write_name(amendment, out->name);
	if (amendment->has_ended)
		return 0;
	out->lasts_ms = entry_lasts_ms(amendment_is_lasting(amendment) ?
					       FOREVER_NS :
					       expires_ns - MIN(expires_ns - 1, unix_ns()));
	if (amendment_is_rule(amendment))
		length = snprintf(out->text, sizeof(out->text), "%" PRId64 " %s %s",
				  amendment->order, *amendment->after ? amendment->after : "-",
				  amendment->text);
	else
		length = snprintf(out->text, sizeof(out->text), "%s %s", amendment->setting.value.s,
				  amendment->replaced_value.s);
	return length + 1 - (int)sizeof(out->text);
}

struct sending {
	const struct amendments *edits;
	fleet_sent *sent;
	void *argument;
};

/* Backwards, so that a host that reads them apart gets each after the lifts and moves for it. */
static void get_change(void *context, size_t index, struct entry_change *out)
{
	const struct amendments *edits = ((const struct sending *)context)->edits;

	write_change(&edits->items[edits->count - 1 - index], out);
}

static void on_published(void *context, size_t changed, const char *problem)
{
	CLEANUP(free) struct sending *sending = context;

	sending->sent(sending->argument, changed, problem);
}

int amendments_publish(struct exchanger *exchanger, const struct amendments *edits,
		       fleet_sent *sent, void *argument, struct error *err)
{
	for_each_item(edit, edits) {
		const int over = write_change(edit, &(struct entry_change){ 0 });

		if (over > 0)
			return fail(
				err, E2BIG,
				"rule \"%s\" is %d characters too long for the fleet; split it, or use `ban --fleet` for addresses",
				edit->setting.rule, over);
	}

	struct sending *sending = xcalloc(1, sizeof(*sending));

	*sending = (struct sending){ edits, sent, argument };
	exchanger_publish(exchanger, &(struct change_list){ .context = sending,
							    .count = edits->count,
							    .get = get_change,
							    .done = on_published });
	return 0;
}
