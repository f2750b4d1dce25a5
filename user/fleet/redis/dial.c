// SPDX-License-Identifier: MIT
/* Opens the socket of a connection, and tells the observer how its packets will look to XDP. */
#include "fleet/redis/dial.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <string.h>
#include <sys/un.h>

#include "base/memory.h"
#include "dataplane/host/conntrack.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

static int connect_unix(const char *path)
{
	CLEANUP(close) int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	memcpy(address.sun_path, path, sizeof(address.sun_path) - 1);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return -errno;
	return take_fd(fd);
}

static void tell_observer(const struct redis_conn_setup *setup, const struct dial *dial, bool open)
{
	if (setup->observer)
		setup->observer(setup->observer_context, &dial->remote, dial->local_port, open);
}

/*
 * XDP sees the server's packets before NAT is undone, so the observer needs the translated
 * addresses. Those are known only once the SYN has left. Accepted race: a rule may refuse a very
 * quick SYN-ACK, whose retransmission passes a second later.
 */
static void follow_nat(const struct redis_conn_setup *setup, int fd, struct dial *dial)
{
	struct dial translated = *dial;

	if (!setup->observer ||
	    !conntrack_find_reply(fd, &translated.remote, &translated.local_port) ||
	    (translated.local_port == dial->local_port &&
	     !memcmp(&translated.remote, &dial->remote, sizeof(dial->remote))))
		return;
	tell_observer(setup, dial, false);
	*dial = translated;
	tell_observer(setup, dial, true);
}

static int connect_tcp(const struct redis_conn_setup *setup, const struct sockaddr_storage *remote,
		       struct dial *out)
{
	CLEANUP(close) int fd = socket(remote->ss_family, SOCKET_TYPE, 0);
	/* This serves IPv4 too, whose port is at the same offset. */
	struct sockaddr_in6 local = { .sin6_family = remote->ss_family };
	socklen_t size = sizeof(local);
	int code;

	/* Bind first, so that the observer knows the port before the server can answer. */
	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, (struct sockaddr *)&local, size) ||
	    getsockname(fd, (struct sockaddr *)&local, &size))
		return -errno;
	*out = (struct dial){ *remote, ntohs(local.sin6_port) };
	tell_observer(setup, out, true);
	if (!connect(fd, (const struct sockaddr *)remote, size) || errno == EINPROGRESS) {
		follow_nat(setup, fd, out);
		return take_fd(fd);
	}
	code = -errno;
	tell_observer(setup, out, false);
	return code;
}

static bool is_address(const char *host)
{
	struct in_addr ipv4;

	return strchr(host, ':') || inet_pton(AF_INET, host, &ipv4) == 1;
}

struct bufferevent *dial_start(const struct redis_conn_setup *setup,
			       const struct endpoint *endpoint,
			       const struct sockaddr_storage *address, struct dial *out,
			       struct error *err)
{
	int fd = address ? connect_tcp(setup, address, out) : connect_unix(endpoint->host);
	struct bufferevent *stream;

	if (fd < 0) {
		error_set(err, "%s", strerror(-fd));
		return NULL;
	}
	if (setup->credentials.tls) {
		SSL *session = SSL_new(setup->credentials.tls);

		if (!is_address(endpoint->host))
			SSL_set_tlsext_host_name(session, endpoint->host);
		return bufferevent_openssl_socket_new(setup->base, fd, session,
						      BUFFEREVENT_SSL_CONNECTING,
						      BEV_OPT_CLOSE_ON_FREE);
	}
	stream = bufferevent_socket_new(setup->base, fd, BEV_OPT_CLOSE_ON_FREE);
	/* With no address, this only waits for the connect() above. */
	bufferevent_socket_connect(stream, NULL, 0);
	/* With libevent's default of 16 KiB, each batch of reports would cost a system call. */
	bufferevent_set_max_single_write(stream, 1 << 20);
	return stream;
}

struct error dial_explain(struct bufferevent *stream, short events, int code)
{
	SSL *session = bufferevent_openssl_get_ssl(stream);
	long verified = session ? SSL_get_verify_result(session) : X509_V_OK;
	unsigned long tls_code = session ? bufferevent_get_openssl_error(stream) : 0;
	const char *tls_reason =
		ERR_GET_LIB(tls_code) == ERR_LIB_SSL ? ERR_reason_error_string(tls_code) : NULL;
	bool closed = (events & BEV_EVENT_EOF) || !code || code == ECONNRESET || code == EPIPE;
	struct error why;

	if (verified != X509_V_OK)
		error_set(&why, "its certificate is not trusted (%s): check `tls: {ca:}`",
			  X509_verify_cert_error_string(verified));
	else if (session && closed && !BIO_number_read(SSL_get_rbio(session)))
		error_set(&why, "closed the connection before the TLS handshake, as it does at its "
				"max number of clients: check `maxclients`, and the port");
	else if (tls_reason)
		error_set(&why, "TLS failed: %s", tls_reason);
	else if (closed)
		error_set(&why, "closed the connection");
	else
		error_set(&why, "%s", strerror(code));
	return why;
}
