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

static size_t append(struct places *places, struct place place)
{
	for (const char *name = place.names; *name; name = strchr(name, '\n') + 1)
		if (!words_find(places->keys, first_name(name).s))
			place.kind |= kind_of_name(slice_of(first_name(name).s));
	/* The memory is bounded: past this many places, only a new kind matters. */
	for (size_t i = 0; places->count >= MAX_PLACES && i < places->count; i++)
		if (places->items[i].kind == place.kind)
			return i;
	place.group = place.names = xstrdup(place.names);
	/* An array may mix strings with objects that spell an entry out. */
	for (const struct place *known = places->items;
	     place.group == place.names && places->count && known < places->items + places->count;
	     known++)
		if (!find_difference(&(const char *){ known->names + known->chosen_length },
				     &(const char *){ place.names + place.chosen_length }))
			place.group = known->group;
	*array_append(places->items, places->count) = place;
	return places->count - 1;
}

size_t places_add(struct places *places, struct place place, const struct entry *entry)
{
	size_t tried = 0, index = places->last_found;

	for (const char *at = place.names; *(at = skip_digits(at)); at++)
		place.hash = place.hash * 1099511628211 + (unsigned char)*at;
	for (; tried < places->count && places->items[index].hash != place.hash; tried++)
		index = (index + 1) % places->count;
	places->last_found = tried < places->count ? index : append(places, place);

	struct place *found = &places->items[places->last_found];

	if (!entry->is_lone && !TAKE(found->has_prefixes, true))
		places->prefix_list_count += found->is_plain_list;
	return places->last_found;
}

struct label places_label(const struct places *places, size_t index)
{
	const struct place *place = &places->items[index];
	/* Several plain lists of networks are a provider's, one for each of its services. */
	const bool is_service =
		place->is_plain_list && places->prefix_list_count >= CATALOGUE_LISTS;

	return (struct label){ .by_name = place->kind,
			       .group = slice_of(is_service ? "" : place->group),
			       .lead = slice_of(place->names) };
}

/* Returns a `key` for the member @name. It has both ends of a range, or it would misread it. */
static struct text key_for(const struct places *places, struct text name)
{
	for (size_t i = 0; role_of_name(slice_of(name.s)) == ROLE_FIRST && i < places->count; i++)
		for (const char *at = places->items[i].names; *at; at = strchr(at, '\n') + 1)
			if (role_of_name(slice_of(first_name(at).s)) == ROLE_LAST)
				return text_format("[%s, %s]", name.s, first_name(at).s);
	return name;
}

void places_fail(const struct places *places, const struct label *a, const struct label *b,
		 struct error *err)
{
	const char *left = a->lead.start, *right = b->lead.start;

	if (a == b) {
		error_set(
			err,
			"the only addresses are under %s, as if they were not on the list; name the list's member with `key`",
			quoted(first_name(left).s).s);
		return;
	}
	find_difference(&left, &right);

	const struct text one = first_name(left), other = first_name(right);
	const bool prefers_other = a->by_name & KIND_EXCEPTION || !*left ||
				   role_of_name(slice_of(other.s)) == ROLE_FIRST;

	/* Ends that are objects of their own are not joined, with any `key`. */
	if (role_of_name(slice_of(other.s)) == ROLE_LAST && strchr(right, '\n')[1]) {
		error_set(err, "the addresses under %s may end ranges; " WRITE_ONE_ENTRY,
			  quoted(other.s).s);
		return;
	}
	error_set(
		err,
		"the addresses under %s and under %s may mean different things; choose with `key`, as in `key: %s`",
		quoted(one.s).s, quoted(other.s).s, key_for(places, prefers_other ? other : one).s);
}

void places_release(struct places *places)
{
	for (size_t i = 0; i < places->count; i++)
		free(places->items[i].names);
	free(places->items);
}
