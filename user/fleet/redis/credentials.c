// SPDX-License-Identifier: MIT
/* Reads the password file, and builds the TLS context. */
#include "fleet/redis/credentials.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)
#define cleanup_credentials_release credentials_release

static int read_password(const char *path, char *out, size_t size, struct error *err)
{
	CLEANUP(fclose) FILE *file = fopen(path, "re");
	size_t length = file ? fread(out, 1, size - 1, file) : 0;

	if (!file || ferror(file))
		return fail(err, errno, "cannot read password_file %s: %s", path, strerror(errno));

	const bool is_whole = length < size - 1;

	while (length && (out[length - 1] == '\n' || out[length - 1] == '\r'))
		length--;
	out[length] = '\0';
	memmove(out, text_skip_bom(out), strlen(text_skip_bom(out)) + 1);
	if (!is_whole || strlen(out) > MAX_PASSWORD_BYTES)
		return fail(
			err, E2BIG,
			"password_file %s is too long: Redis takes %d bytes; keep only the password in it",
			path, MAX_PASSWORD_BYTES);
	if (!*out || strchr(out, '\n'))
		return fail(err, EINVAL, "password_file %s must hold the password, on one line",
			    path);
	return 0;
}

static int tls_file_error(const char *key, const char *path, struct error *err)
{
	unsigned long code = ERR_get_error();
	const char *reason = ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) :
						      ERR_reason_error_string(code);

	ERR_clear_error();
	return fail(err, EINVAL, "cannot use tls %s %s: %s; give a PEM file with no passphrase",
		    key, path, reason ?: "unknown format");
}

static int make_tls(const struct fleet_config *config, SSL_CTX **out, struct error *err)
{
	CLEANUP(SSL_CTX_free) SSL_CTX *tls = SSL_CTX_new(TLS_client_method());

	if (!tls)
		return fail(err, ENOMEM, "cannot start OpenSSL: check its configuration file");
	SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
	SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
	/*
	 * An empty passphrase makes an encrypted key fail. OpenSSL would otherwise prompt for one.
	 */
	SSL_CTX_set_default_passwd_cb_userdata(tls, "");

	if (!*config->tls_ca)
		SSL_CTX_set_default_verify_paths(tls);
	else if (!SSL_CTX_load_verify_locations(tls, config->tls_ca, NULL))
		return tls_file_error("ca", config->tls_ca, err);
	if (*config->tls_cert && !SSL_CTX_use_certificate_chain_file(tls, config->tls_cert))
		return tls_file_error("cert", config->tls_cert, err);
	if (*config->tls_key &&
	    !SSL_CTX_use_PrivateKey_file(tls, config->tls_key, SSL_FILETYPE_PEM))
		return tls_file_error("key", config->tls_key, err);
	*out = take_pointer(tls);
	return 0;
}

int credentials_load(struct credentials *credentials, const struct fleet_config *config,
		     struct error *err)
{
	CLEANUP(credentials_release) struct credentials loaded = { 0 };
	int code = 0;

	if (*config->password_file)
		code = read_password(config->password_file, loaded.password,
				     sizeof(loaded.password), err);
	if (!code && config->tls)
		code = make_tls(config, &loaded.tls, err);
	if (code)
		return code;
	credentials_release(credentials);
	*credentials = loaded;
	loaded.tls = NULL;
	return 0;
}

void credentials_release(struct credentials *credentials)
{
	SSL_CTX_free(credentials->tls);
	explicit_bzero(credentials, sizeof(*credentials));
}

static bool is_named(X509 *certificate, const char *host)
{
	return X509_check_ip_asc(certificate, host, 0) == 1 ||
	       X509_check_host(certificate, host, 0, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) ==
		       1;
}

bool credentials_name_matches(SSL *session, const struct fleet_config *config,
			      const struct endpoint *endpoint)
{
	X509 *certificate = SSL_get0_peer_certificate(session);

	if (!certificate)
		return false;
	for (size_t i = 0; i < config->server_count; i++)
		if (is_named(certificate, config->servers[i].host))
			return true;
	return is_named(certificate, endpoint->host);
}
