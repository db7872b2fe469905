/* A real etcd on loopback, one at a time. A test that fails leaves its data and its log behind. */
#pragma once
#include "support/harness.h"

#define ENDPOINT_TEXT_MAX 32
#define SHORT_TTL_MS 1000

/* Also sets XFER_DIRECTORY to it, with this after the endpoint, for the agents of this process and its
 * children. */
void etcd_start(const char *url_suffix);
enum etcd_tls { NO_TLS, SERVER_TLS, MUTUAL_TLS };
/* Returns a second endpoint, which speaks TLS. Until etcd_finish, the working folder holds NAME.crt and
 * NAME.key for "ca", for "server" (127.0.0.1) and "client" (no Common Name), which it signed, and for
 * "stranger", which signed itself. */
const char *etcd_start_tls(enum etcd_tls tls);
void etcd_finish(void);
const char *etcd_endpoint(void);
void etcd_kill(void);
/* After etcd_kill, on the same port. */
void etcd_restart(bool keep_data);
/* It accepts connections and answers nothing. */
void etcd_freeze(void);
void etcd_thaw(void);

/* These go to etcd directly, not through xfer. */
void etcd_administer(const char *method, const char *body);
/* A token then expires once it has been idle for a second or two. */
void etcd_enable_authentication(void);
bool etcd_has(const char *key);
void etcd_put(const char *key, const char *value);
void etcd_delete(const char *key);
/* Rises with every change of a key. */
long etcd_revision(void);

__attribute__((format(printf, 1, 2))) void use_directory(const char *format, ...);

/* A socket on a free port of loopback, which refuses connections unless it is `listening`. */
int reserve_endpoint(bool listening, char endpoint[ENDPOINT_TEXT_MAX]);
