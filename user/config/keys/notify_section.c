// SPDX-License-Identifier: MIT
/* Reads and prints the `notify` section. */
#include <ctype.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <string.h>

#include "config/schema.h"

#define MAX_URL_BYTES 4096
#define HIDDEN "hidden-" /* and a digest, by which two printouts show that their URLs differ */
#define DIGEST_BYTES 3

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)

static bool is_hidden(const char *url)
{
	return !strncmp(url, HIDDEN, strlen(HIDDEN));
}

static bool is_url(const char *text)
{
	CLEANUP(curl_url_cleanup) CURLU *url = curl_url();

	return (!strncasecmp(text, "http://", strlen("http://")) ||
		!strncasecmp(text, "https://", strlen("https://"))) &&
	       strlen(text) < MAX_URL_BYTES && !curl_url_set(url, CURLUPART_URL, text, 0);
}

static int read_url_file(const char *path, char **url, struct error *err)
{
	CLEANUP(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char text[MAX_URL_BYTES + 1];
	ssize_t size = fd < 0 ? -1 : read(fd, text, MAX_URL_BYTES);

	if (size < 0)
		return fail(err, errno, "cannot read the url_file %s: %m", path);
	while (size && isspace((unsigned char)text[size - 1]))
		size--;
	text[size] = '\0';

	const char *start = text_skip_bom(text);

	start += strspn(start, " \t\r\n");
	if (!is_url(start))
		return fail(
			err, EINVAL,
			"the url_file %s must hold one URL that starts with https:// or http://",
			path);
	*url = xstrdup(start);
	return 0;
}

int notify_find_url(const struct notify_config *notify, char **url, struct error *err)
{
	if (notify->url_file)
		return read_url_file(notify->url_file, url, err);
	if (is_hidden(notify->url))
		return fail(err, EINVAL,
			    "`headgate config` has hidden notify's url; put the real one back");
	*url = xstrdup(notify->url);
	return 0;
}

static int read_url(struct reader *reader, const struct node *value, void *url)
{
	*(char **)url = files_keep(reader->config->files, xstrdup(value->text));
	return is_url(value->text) || is_hidden(value->text) ? 0 : -EINVAL;
}

static int write_url(struct writer *writer, const void *field)
{
	const char *url = *(const char *const *)field;
	unsigned char digest[SHA256_DIGEST_LENGTH];
	char hex[2 * DIGEST_BYTES + 1];

	if (!url || is_hidden(url))
		return write_text(writer, url);
	text_hex(hex, SHA256((const unsigned char *)url, strlen(url), digest), DIGEST_BYTES);
	return write_text(writer, text_format(HIDDEN "%s", hex).s);
}

static int read_url_path(struct reader *reader, const struct node *value, void *path)
{
	return strstr(value->text, "://") ? -EINVAL : read_path(reader, value, path);
}

static const struct key notify_keys[] = {
	{ "url", read_url, write_url, FIELD(notify_config, url) },
	{ "url_file", read_url_path, write_string, FIELD(notify_config, url_file) },
	{ 0 },
};

/* One error stands for all others, since those would quote what they found. */
int read_notify(struct reader *reader, const struct node *value, void *field)
{
	const struct notify_config *notify = field;
	CLEANUP(free) char *url = NULL;
	struct error problem;

	if (read_mapping(reader, value, notify_keys, field) || !notify->url == !notify->url_file)
		return fail_at(
			reader, value,
			"notify takes either {url: \"URL\"}, which starts with https:// or http://, or {url_file: FILE}");
	if (notify_find_url(notify, &url, &problem))
		warn_at(reader, value, problem.text);
	return 0;
}

int write_notify(struct writer *writer, const void *notify)
{
	return write_mapping(writer, notify_keys, notify, LAYOUT_INLINE);
}
