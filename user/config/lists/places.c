// SPDX-License-Identifier: MIT
#include "config/lists/places.h"

#include <ctype.h>
#include <string.h>

#include "base/keywords.h"
#include "base/memory.h"

#define MAX_PLACES 1024
#define CATALOGUE_LISTS 3

/* Digits do not count, because records are often filed under their numbers. */
static const char *skip_digits(const char *name)
{
	while (isdigit((unsigned char)*name))
		name++;
	return name;
}

size_t places_find(struct places *places, struct place *place)
{
	place->hash = place->kind;
	for (const char *at = place->names.text; *(at = skip_digits(at)); at++)
		place->hash = place->hash * 1099511628211 + (unsigned char)*at;
	for (size_t i = 0; i < places->count; i++) {
		const size_t index = (places->last_found + i) % places->count;
		const struct place *known = &places->items[index];

		/* That many names are data, such as those of hosts, and only their kind matters. */
		if (known->hash == place->hash ||
		    (places->count >= MAX_PLACES && known->kind == place->kind))
			return places->last_found = index;
	}
	*array_append(places->items, places->count) = *place;
	return places->last_found = places->count - 1;
}

/* Moves both past the names that they share. Returns whether each has a name left. */
static bool find_difference(const char **a, const char **b)
{
	for (const char *left = *a, *right = *b;; left++, right++) {
		left = skip_digits(left);
		right = skip_digits(right);
		if (!*left || *left != *right)
			return *left && *right;
		if (*left == '\n') {
			*a = left + 1;
			*b = right + 1;
		}
	}
}

static struct text first_name(const char *names)
{
	return slice_text((struct slice){ names, strchrnul(names, '\n') });
}

static bool is_last_name(const char *names)
{
	return *names && !strchr(names, '\n')[1];
}

static uint32_t first_line(const struct place *place)
{
	return place->first_line[HG_IPV4] ?: place->first_line[HG_IPV6];
}

/* IPv4 and IPv6 often have a member each, so only entries of one family must share theirs. */
static bool agree(const struct place *a, const struct place *b, bool is_catalogue)
{
	const char *left = a->names.text + a->chosen_length,
		   *right = b->names.text + b->chosen_length;

	if (a->kind != b->kind)
		return false;
	if (is_catalogue && a->is_plain_list && b->is_plain_list)
		return true;
	if (!(a->first_line[HG_IPV4] && b->first_line[HG_IPV4]) &&
	    !(a->first_line[HG_IPV6] && b->first_line[HG_IPV6]))
		return true;
	/* A range is at the place of whichever end comes first in its record. */
	return !find_difference(&left, &right) ||
	       (a->pair.s[0] && b->pair.s[0] && is_last_name(left) && is_last_name(right));
}

static int doubt(const struct place *a, const struct place *b, struct list_reading *reading,
		 struct error *err)
{
	const char *left = a->names.text, *right = b->names.text;

	find_difference(&left, &right);

	/* The example must not choose exceptions, or only one end of each range. */
	const bool prefers_b = a->kind == KIND_EXCEPTION || b->pair.s[0] || !*left;
	const struct place *chosen = prefers_b ? b : a;
	const char *names = prefers_b ? right : left;
	const bool is_pair = chosen->pair.s[0] && is_last_name(names);

	error_set(
		err,
		"the addresses under %s and under %s may mean different things; choose with `key`, as in `key: %s`",
		quoted(first_name(left).s).s, quoted(first_name(right).s).s,
		is_pair ? text_format("[%s]", chosen->pair.s).s : first_name(names).s);
	return reading_doubt(reading, first_line(b), err);
}

int places_check(const struct places *places, struct list_reading *reading, struct error *err)
{
	const struct place *exception = NULL;
	size_t list_count = 0;

	/* Several plain lists of networks are a provider's, one for each of its services. */
	for (size_t i = 0; i < places->count; i++)
		list_count += places->items[i].is_plain_list && places->items[i].has_prefixes;
	for (size_t i = 0; i < places->count; i++) {
		const struct place *place = &places->items[i];

		for (size_t j = 0; j < i && first_line(place); j++)
			if (first_line(&places->items[j]) &&
			    !agree(&places->items[j], place, list_count >= CATALOGUE_LISTS))
				return doubt(&places->items[j], place, reading, err);
		if (place->kind == KIND_EXCEPTION && first_line(place))
			exception = place;
	}
	if (!exception)
		return 0;
	error_set(
		err,
		"the only addresses are under %s, as if they were not on the list; name the list's member with `key`",
		quoted(first_name(exception->names.text).s).s);
	return reading_doubt(reading, first_line(exception), err);
}
