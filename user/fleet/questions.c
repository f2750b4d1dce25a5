// SPDX-License-Identifier: MIT
#include "fleet/questions.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>

#include "base/memory.h"
#include "base/timer.h"

#define NAME_PREFIX "question "
#define QUESTION_LASTS_MS 3000
#define POLL_NS (100 * NS_PER_MS)
#define PATIENCE_NS (2 * NS_PER_S) /* after the answers were due */
#define MAX_ANSWERS 2000
#define MAX_COLLECTED_BYTES (32 << 20)

/* A question of this host's that is still open. */
struct inquiry {
	LIST_ENTRY(inquiry) list;
	struct questions *questions;
	struct text id;
	struct entry_change entry;
	uint64_t takes_ns, give_up_ns;
	struct event *timer;
	struct answer *answers;
	size_t answer_count, collected_bytes;
	answers_handler *done;
	void *context;
};

struct questions {
	struct event_base *events;
	struct redis *redis;
	struct exchanger *exchanger;
	const struct fleet_config *config;
	question_handler *listener;
	void *context;
	LIST_HEAD(, inquiry) inquiries;
};

static int call_script(const struct questions *questions, const char *id, const struct blob *answer,
		       redis_done *done, void *context)
{
	const char *namespace = questions->config->namespace, *host = questions->config->host;
	CLEANUP(free)
	char *answers = xasprintf(KEY_PREFIX_FORMAT "{control}:answers:%s", namespace, id);
	CLEANUP(free) char *hosts = xasprintf(KEY_PREFIX_FORMAT "{control}:hosts", namespace);
	const struct blob words[] = { { answers, strlen(answers) },
				      { hosts, strlen(hosts) },
				      { host, strlen(host) },
				      answer ? *answer : (struct blob){ 0 } };

	return redis_call(
		questions->redis,
		&(struct script_call){ SCRIPT_ANSWERS, CONTROL_SHARD, words, 2, answer ? 4 : 2 },
		done, context);
}

static int by_host(const void *left, const void *right)
{
	return strcmp(((const struct answer *)left)->host.s,
		      ((const struct answer *)right)->host.s);
}

/* @problem is NULL on success. */
static void finish(struct inquiry *inquiry, const char *problem)
{
	struct error err;
	const int rc = problem ? fail(&err, EIO, "cannot ask the fleet: %s", problem) : 0;

	if (inquiry->answer_count)
		qsort(inquiry->answers, inquiry->answer_count, sizeof(*inquiry->answers), by_host);
	inquiry->done(inquiry->context, inquiry->answers, inquiry->answer_count, rc, &err);
	for (size_t i = 0; i < inquiry->answer_count; i++)
		free(inquiry->answers[i].data);
	LIST_REMOVE(inquiry, list);
	event_free(inquiry->timer);
	free(inquiry->answers);
	free(inquiry);
}

static void keep_answer(struct inquiry *inquiry, const redisReply *host, const redisReply *data)
{
	if (inquiry->answer_count == MAX_ANSWERS)
		return;

	struct answer *answer = array_append(inquiry->answers, inquiry->answer_count);

	answer->host = text_format("%s", host->str);
	text_make_printable(answer->host.s);
	inquiry->collected_bytes += data->len;
	if (!data->len || inquiry->collected_bytes > MAX_COLLECTED_BYTES)
		return;
	answer->data = memcpy(xcalloc(data->len, 1), data->str, data->len);
	answer->size = data->len;
}

static void on_collected(void *context, int code, const redisReply *reply)
{
	struct inquiry *inquiry = context;
	const bool is_late = monotonic_ns() >= inquiry->give_up_ns;
	const size_t before = inquiry->answer_count;
	bool is_complete = true;

	if (code)
		return finish(inquiry, redis_error(inquiry->questions->redis));
	for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i + 1 < reply->elements; i += 2) {
		const redisReply *host = reply->element[i], *data = reply->element[i + 1];

		if (host->type != REDIS_REPLY_STRING || data->type != REDIS_REPLY_STRING)
			continue;
		if (data->len || is_late)
			keep_answer(inquiry, host, data);
		else
			is_complete = false;
	}
	if (is_complete)
		finish(inquiry, NULL);
	else
		timer_set(inquiry->timer, inquiry->answer_count > before ? 0 : POLL_NS);
}

static void collect(evutil_socket_t fd, short what, void *context)
{
	struct inquiry *inquiry = context;

	if (call_script(inquiry->questions, inquiry->id.s, NULL, on_collected, inquiry))
		finish(inquiry, redis_error(inquiry->questions->redis));
}

static void get_entry(void *inquiry, size_t index, struct entry_change *out)
{
	*out = ((const struct inquiry *)inquiry)->entry;
}

static void on_published(void *context, size_t changed, const char *problem)
{
	struct inquiry *inquiry = context;

	if (problem)
		return finish(inquiry, problem);
	inquiry->give_up_ns = monotonic_ns() + inquiry->takes_ns + PATIENCE_NS;
	timer_set(inquiry->timer, inquiry->takes_ns + POLL_NS);
}

int questions_ask(struct questions *questions, const char *question, uint64_t takes_ns,
		  answers_handler *done, void *context, struct error *err)
{
	if (strlen(question) >= ENTRY_TEXT_SIZE)
		return fail(err, E2BIG, "that is too long to ask the fleet; use a shorter --match");

	struct inquiry *inquiry = xcalloc(1, sizeof(*inquiry));

	*inquiry = (struct inquiry){
		.questions = questions,
		.id = text_format("%08x%08x", arc4random(), arc4random()),
		.entry.lasts_ms = QUESTION_LASTS_MS,
		.takes_ns = takes_ns,
		.timer = evtimer_new(questions->events, collect, inquiry),
		.done = done,
		.context = context,
	};
	snprintf(inquiry->entry.name, sizeof(inquiry->entry.name), NAME_PREFIX "%s", inquiry->id.s);
	memcpy(inquiry->entry.text, question, strlen(question));
	LIST_INSERT_HEAD(&questions->inquiries, inquiry, list);
	exchanger_publish(questions->exchanger, &(struct change_list){ .context = inquiry,
								       .count = 1,
								       .get = get_entry,
								       .done = on_published });
	return 0;
}

static void ignore_reply(void *context, int code, const redisReply *reply)
{
}

void questions_answer(struct questions *questions, const char *id, const void *data, size_t size)
{
	call_script(questions, id, &(struct blob){ data, size }, ignore_reply, NULL);
}

void questions_listen(struct questions *questions, question_handler *handler, void *context)
{
	questions->listener = handler;
	questions->context = context;
}

void questions_hear(const struct questions *questions, const struct entry *entries, size_t count)
{
	for_each_in(entry, entries, count)
		if (questions->listener && entry->expires_ms && !entry->seen_before &&
		    !strncmp(entry->name, NAME_PREFIX, strlen(NAME_PREFIX)))
			questions->listener(questions->context, entry->name + strlen(NAME_PREFIX),
					    entry->text);
}

struct questions *questions_new(struct event_base *events, struct redis *redis,
				struct exchanger *exchanger, const struct fleet_config *config)
{
	struct questions *questions = xcalloc(1, sizeof(*questions));

	*questions = (struct questions){
		.events = events, .redis = redis, .exchanger = exchanger, .config = config
	};
	return questions;
}

void questions_free(struct questions *questions)
{
	for (struct inquiry *inquiry = LIST_FIRST(&questions->inquiries), *next; inquiry;
	     inquiry = next) {
		next = LIST_NEXT(inquiry, list);
		finish(inquiry, "the daemon is stopping");
	}
	free(questions);
}
