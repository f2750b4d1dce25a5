// SPDX-License-Identifier: MIT
/* Reads PEM files, and loads their text into OpenSSL. */
#include "config/certificate.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)
DEFINE_CLEANUP(X509 *, X509_free)

/* Given as the passphrase, so that OpenSSL does not ask the terminal for one. */
static char no_passphrase[] = "";

static const char *last_reason(void)
{
	return ERR_reason_error_string(ERR_peek_last_error()) ?: "unknown reason";
}

static int use_chain(SSL_CTX *context, const char *pem, struct error *err)
{
	CLEANUP(BIO_free) BIO *in = BIO_new_mem_buf(pem, -1);

	for (bool leaf = true;; leaf = false) {
		CLEANUP(X509_free) X509 *next = PEM_read_bio_X509(in, NULL, NULL, no_passphrase);

		if (!next && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
			return leaf ? fail(err, EINVAL, "cert holds no certificate in PEM form") :
				      0;
		if (!next || !(leaf ? SSL_CTX_use_certificate(context, next) :
				      SSL_CTX_add1_chain_cert(context, next)))
			return fail(err, EINVAL, "cert is not usable (%s); issue it again",
				    last_reason());
	}
}

static int use_key(SSL_CTX *context, const char *pem, struct error *err)
{
	CLEANUP(BIO_free) BIO *in = BIO_new_mem_buf(pem, -1);
	CLEANUP(EVP_PKEY_free)
	EVP_PKEY *key = PEM_read_bio_PrivateKey(in, NULL, NULL, no_passphrase);

	if (!key && strstr(pem, "ENCRYPTED"))
		return fail(err, EINVAL, "key has a passphrase; remove it with `openssl pkey`");
	if (!key)
		return fail(err, EINVAL, "key holds no private key in PEM form");
	if (!SSL_CTX_use_PrivateKey(context, key) || !SSL_CTX_check_private_key(context))
		return fail(err, EINVAL,
			    "key is not that of cert's first certificate; name a matching pair");
	return 0;
}

/* Each connection has one full handshake and one response, so no session is kept for resumption. */
int certificate_context(const struct certificate *certificate, SSL_CTX **out, struct error *err)
{
	CLEANUP(SSL_CTX_free) SSL_CTX *context = SSL_CTX_new(TLS_server_method());

	if (!context)
		return fail(err, EINVAL, "OpenSSL does not start: %s", last_reason());
	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);

	int rc = use_chain(context, certificate->chain, err) ?:
			 use_key(context, certificate->key, err);

	ERR_clear_error();
	if (!rc)
		*out = take_pointer(context);
	return rc;
}

/* Reads a file into the zeroed @text, and leaves at least one NUL at its end. */
static int read_pem(const char *path, char *text, size_t size, struct error *err)
{
	CLEANUP(close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		return fail(
			err, errno,
			"responder: cannot open \"%s\": %m; check the path, and who may read it",
			path);
	if (!S_ISREG(status.st_mode) || (size_t)status.st_size >= size)
		return fail(err, EINVAL, "responder: \"%s\" is not a PEM file of up to %d KiB",
			    path, CERTIFICATE_MAX_KIB);
	if (read(fd, text, size - 1) < 0)
		return fail(err, errno, "responder: cannot read \"%s\": %m", path);
	return 0;
}

int certificate_read(const char *chain_path, const char *key_path, struct certificate **out,
		     struct error *err)
{
	CLEANUP(certificate_free) struct certificate *pair = xcalloc(1, sizeof(*pair));
	CLEANUP(SSL_CTX_free) SSL_CTX *context = NULL;

	if (chain_path) {
		int rc = read_pem(chain_path, pair->chain, sizeof(pair->chain), err) ?:
				 read_pem(key_path, pair->key, sizeof(pair->key), err);

		if (rc)
			return rc;
		if (certificate_context(pair, &context, err))
			return fail(err, EINVAL, "responder: with cert \"%s\" and key \"%s\": %s",
				    chain_path, key_path, err->text);
	}
	*out = take_pointer(pair);
	return 0;
}

void certificate_free(struct certificate *certificate)
{
	if (certificate)
		explicit_bzero(certificate->key, sizeof(certificate->key));
	free(certificate);
}
