// SPDX-License-Identifier: MIT
#include "cli/client.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "observe/history/history_result.h"

#define DEFAULT_TIMEOUT_S 60
#define HTTP_OK 200
#define HTTP_FIRST_ERROR 400
#define HTTP_TOO_LARGE 413

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)
DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)

/* What came of one HTTP request. */
struct exchange {
	long status; /* The HTTP status, or 0 if there was no reply. */
	char *text;
	CURLcode code;
	long os_errno;
};

static int fail_to_connect(const struct paths *paths, const char *socket, int code,
			   struct error *err)
{
	if (code == ENOENT || code == ECONNREFUSED)
		return fail(err, ECONNREFUSED,
			    "the daemon is not running in %s; start it with `headgate run`",
			    paths->run_dir);
	return fail(err, code == EAGAIN ? ETIMEDOUT : code, "cannot reach the daemon at %s: %s%s",
		    socket, strerror(code),
		    code == EACCES ? "; run this as root, or as a member of `api.group`" : "");
}

static struct exchange run_exchange(const char *socket, const struct request *request,
				    long timeout_s)
{
	CLEANUP(curl_easy_cleanup) CURL *curl = curl_easy_init();
	CLEANUP(curl_slist_free_all)
	struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
	CLEANUP(free) char *url = xasprintf("http://headgate%s", request->path);
	CLEANUP(free) char *body = request->body ? json_dumps(request->body, JSON_COMPACT) : NULL;
	struct exchange exchange = { 0 };
	size_t text_bytes;
	FILE *out = open_memstream(&exchange.text, &text_bytes);

	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_TIMEOUT, timeout_s);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, out);
	if (request->method) {
		curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body ?: "");
	}
	exchange.code = curl_easy_perform(curl);
	curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &exchange.os_errno);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange.status);
	fclose(out);
	return exchange;
}

void path_add(char **path, const char *key, const char *value)
{
	if (!value)
		return;

	CLEANUP(free) char *encoded = curl_easy_escape(NULL, value, 0);
	CLEANUP(free) char *so_far = *path;

	*path = xasprintf("%s%c%s=%s", so_far, strchr(so_far, '?') ? '&' : '?', key, encoded);
}

void path_add_since(char **path, const char *since)
{
	time_t date;

	if (since && history_date_parse(since, &date))
		path_add(path, "since", text_utc(date, ISO_TIME_FORMAT).s);
	else
		path_add(path, "since", since);
}

static int fail_unanswered(struct error *err)
{
	return fail(err, ECONNRESET, "the daemon stopped before it answered; see its log");
}

int client_call_for_text(const struct paths *paths, const struct request *request, char **reply,
			 struct error *err)
{
	int timeout_s = request->timeout_s ?: DEFAULT_TIMEOUT_S;
	struct sockaddr_un address;
	const int rc = paths_socket(paths, &address, err);

	if (rc)
		return rc;

	struct exchange exchange = run_exchange(address.sun_path, request, timeout_s);

	if (!exchange.code && exchange.status == HTTP_OK) {
		*reply = exchange.text;
		return 0;
	}

	CLEANUP(free) char *text = exchange.text;
	CLEANUP(json_decref) json_t *body = json_loads(text, 0, NULL);

	if (exchange.code == CURLE_COULDNT_CONNECT)
		return fail_to_connect(paths, address.sun_path, (int)exchange.os_errno, err);
	if (exchange.code == CURLE_OPERATION_TIMEDOUT)
		return fail(err, ETIMEDOUT, "the daemon has not answered in %d s%s", timeout_s,
			    request->method ? "; its log will say whether it made the change" : "");
	if (!body && exchange.status >= HTTP_FIRST_ERROR)
		return fail(err, EREMOTEIO, "the daemon refused the request: %s",
			    exchange.status == HTTP_TOO_LARGE ?
				    "it is too large" :
				    text_format("HTTP status %ld", exchange.status).s);
	if (!body || exchange.status == HTTP_OK)
		return fail_unanswered(err);
	return fail(err, EREMOTEIO, "%s", member_text(body, "error"));
}

int client_call(const struct paths *paths, const struct request *request, json_t **reply,
		struct error *err)
{
	CLEANUP(free) char *text = NULL;
	const int rc = client_call_for_text(paths, request, &text, err);

	if (rc)
		return rc;
	*reply = json_loads(text, 0, NULL);
	return *reply ? 0 : fail_unanswered(err);
}

bool client_found_no_daemon(int rc)
{
	return rc == -ECONNREFUSED || rc == -ETIMEDOUT || rc == -ECONNRESET;
}
