// SPDX-License-Identifier: MIT
#include "observe/incidents/notifier.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/timer.h"
#include "base/worker.h"
#include "config/notify.h"
#include "control/api/prometheus.h"

#define MAX_WAITING 32
#define TIMEOUT_S 10L
#define LONGEST_RETRY_GAP_S 60
#define GIVE_UP_NS NS_PER_HOUR
/* After a burst of posts, the gap between two is at least this. */
#define BURST_POSTS 10
#define POST_GAP_NS (6 * NS_PER_S)

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)
DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)

struct message {
	char *body;
	uint64_t queued_ns;
};

/* One attempt, with copies of all that its thread reads. */
struct post {
	char *url, *url_file, *body;
	atomic_bool is_cancelled;
	int rc;
	struct error err;
};

struct notifier {
	struct event_base *events;
	const struct rules_in_force *rules;
	struct message waiting[MAX_WAITING]; /* the oldest first */
	size_t waiting_count;
	struct event *timer;
	struct worker *worker; /* While it runs, it owns @post, which is the first that waits. */
	struct post post;
	uint64_t retry_gap_s;
	uint64_t paid_until_ns; /* when all posts so far would have been due, without the burst */
	uint64_t delivered, lost;
	struct error problem; /* of the last attempt */
};

static size_t discard(char *data, size_t size, size_t count, void *unused)
{
	return size * count;
}

static int check_cancelled(void *post, curl_off_t to_receive, curl_off_t received,
			   curl_off_t to_send, curl_off_t sent)
{
	return ((struct post *)post)->is_cancelled;
}

/* libcurl's longer messages are not used, because they name the host. */
static int post_to(const char *url, struct post *post, struct error *err)
{
	CLEANUP(curl_easy_cleanup) CURL *curl = curl_easy_init();
	CLEANUP(curl_slist_free_all)
	struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
	const char *authorities = getenv("SSL_CERT_FILE");
	long status = 0;

	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "headgate/" HEADGATE_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDS, post->body);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT, TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* A lookup that hangs is left behind. */
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_cancelled);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, post);
	if (authorities)
		curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);

	const CURLcode code = curl_easy_perform(curl);

	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	if (status / 100 == 2)
		return 0;
	return code ? fail(err, EIO, "%s", curl_easy_strerror(code)) :
		      fail(err, EIO, "it answered with the status %ld", status);
}

static void attempt(void *argument)
{
	struct post *post = &((struct notifier *)argument)->post;
	CLEANUP(free) char *url = NULL;

	post->rc = notify_find_url(&(struct notify_config){ post->url, post->url_file }, &url,
				   &post->err);
	post->rc = post->rc ?: post_to(url, post, &post->err);
}

static void cleanup_post(struct post *post)
{
	free(post->url);
	free(post->url_file);
	free(post->body);
}

static void remove_message(struct notifier *notifier, size_t index)
{
	free(notifier->waiting[index].body);
	memmove(&notifier->waiting[index], &notifier->waiting[index + 1],
		(--notifier->waiting_count - index) * sizeof(*notifier->waiting));
}

static void schedule(struct notifier *notifier)
{
	const uint64_t allowed_ns = monotonic_ns() + (BURST_POSTS - 1) * POST_GAP_NS;

	if (notifier->waiting_count && !notifier->worker && !evtimer_pending(notifier->timer, NULL))
		timer_set(notifier->timer,
			  MAX(notifier->retry_gap_s * NS_PER_S,
			      notifier->paid_until_ns - MIN(notifier->paid_until_ns, allowed_ns)));
}

static void on_attempted(void *argument)
{
	struct notifier *notifier = argument;
	struct post *post = &notifier->post;
	const bool gives_up =
		post->rc && monotonic_ns() - notifier->waiting->queued_ns > GIVE_UP_NS;

	notifier->worker = NULL;
	if (post->rc && strcmp(notifier->problem.text, post->err.text) != 0)
		log_warning("cannot notify the receiver, and will try again: %s", post->err.text);
	else if (!post->rc && *notifier->problem.text)
		log_info("the receiver of `notify` takes messages again");
	notifier->problem = post->rc ? post->err : (struct error){ "" };
	notifier->delivered += !post->rc;
	notifier->lost += gives_up;
	if (!post->rc || gives_up)
		remove_message(notifier, 0);
	notifier->retry_gap_s = post->rc && notifier->waiting_count ?
					MIN(2 * notifier->retry_gap_s ?: 1, LONGEST_RETRY_GAP_S) :
					0;
	cleanup_post(post);
	schedule(notifier);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	struct notifier *notifier = argument;
	const struct notify_config *notify = &notifier->rules->file->notify;

	while (!notifier_is_on(notifier) && notifier->waiting_count)
		remove_message(notifier, 0);
	if (!notifier->waiting_count)
		return;
	notifier->paid_until_ns = MAX(notifier->paid_until_ns, monotonic_ns()) + POST_GAP_NS;
	notifier->post = (struct post){
		.url = notify->url ? xstrdup(notify->url) : NULL,
		.url_file = notify->url_file ? xstrdup(notify->url_file) : NULL,
		.body = xstrdup(notifier->waiting->body),
	};
	notifier->worker = worker_start(notifier->events, attempt, on_attempted, notifier);
}

bool notifier_is_on(const struct notifier *notifier)
{
	const struct notify_config *notify = &notifier->rules->file->notify;

	return notify->url || notify->url_file;
}

void notifier_send(struct notifier *notifier, const json_t *message)
{
	if (!notifier_is_on(notifier))
		return;
	/* The first may be under way, so the second oldest makes room. */
	if (notifier->waiting_count == MAX_WAITING) {
		remove_message(notifier, 1);
		notifier->lost++;
	}
	notifier->waiting[notifier->waiting_count++] =
		(struct message){ json_dumps(message, JSON_FORMAT), monotonic_ns() };
	schedule(notifier);
}

bool notifier_is_behind(const struct notifier *notifier)
{
	return notifier->waiting_count && *notifier->problem.text;
}

/* Returns why messages would not arrive now, or NULL. */
static const char *find_problem(const struct notifier *notifier, struct error *room)
{
	CLEANUP(free) char *url = NULL;

	if (!notifier_is_on(notifier))
		return NULL;
	if (notify_find_url(&notifier->rules->file->notify, &url, room))
		return room->text;
	return *notifier->problem.text ? notifier->problem.text : NULL;
}

void notifier_report(const struct notifier *notifier, struct status *status)
{
	struct error room;
	const char *problem = find_problem(notifier, &room);

	if (problem)
		status_warning(status, "cannot notify the receiver (%zu waiting): %s",
			       notifier->waiting_count, problem);
}

void notifier_metrics(const struct notifier *notifier, struct evbuffer *out)
{
	struct error room;
	struct metric metric = metric_begin(out, "notify_failing",
					    "1 if messages cannot reach the receiver of `notify`.");

	metric_add(metric, !!find_problem(notifier, &room));
	metric = metric_begin(out, "notifications_total",
			      "Messages for the receiver of `notify`, by what became of them.");
	metric_add(metric, notifier->delivered, "result", "delivered");
	metric_add(metric, notifier->lost, "result", "lost");
}

struct notifier *notifier_new(struct event_base *events, const struct rules_in_force *rules)
{
	struct notifier *notifier = xcalloc(1, sizeof(*notifier));

	notifier->events = events;
	notifier->rules = rules;
	notifier->timer = evtimer_new(events, on_timer, notifier);
	return notifier;
}

void notifier_free(struct notifier *notifier)
{
	if (notifier->worker) {
		worker_wait_for(notifier->worker, NS_PER_S);
		notifier->post.is_cancelled = true;
		worker_cancel(notifier->worker);
		cleanup_post(&notifier->post);
	}
	while (notifier->waiting_count)
		remove_message(notifier, 0);
	event_free(notifier->timer);
	free(notifier);
}
