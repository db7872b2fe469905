#include "url.h"
#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCHEME "etcd://"
#define DEFAULT_PORT "2379"
#define DEFAULT_PREFIX "xfer"
#define DEFAULT_TTL 10
#define TTL_MAX 86400

#define refuse(...) services->fail(-EINVAL, "XFER_DIRECTORY: " __VA_ARGS__)

static char *trim(char *text, const char *unwanted)
{
    text += strspn(text, unwanted);
    for (size_t length = strlen(text); length && strchr(unwanted, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static char *trim_spaces(char *text)
{
    return trim(text, " \t\r\n");
}

static int add_endpoint(const struct module_services *services, const char *text, struct etcd_url *url)
{
    char http[sizeof "http://" + ENDPOINT_MAX], *host = NULL, *port = NULL;
    if (url->endpoint_count == ENDPOINTS_MAX)
        return refuse("more than %d endpoints", ENDPOINTS_MAX);
    if (strlen(text) + sizeof ":" DEFAULT_PORT > ENDPOINT_MAX)
        return refuse("the endpoint \"%.40s...\" is too long", text);
    snprintf(http, sizeof http, "http://%s", text);
    CURLU *parts = curl_url();
    CURLUcode code = parts ? curl_url_set(parts, CURLUPART_URL, http, 0) : CURLUE_OUT_OF_MEMORY;
    if (!code)
        code = curl_url_get(parts, CURLUPART_HOST, &host, 0);
    if (!code)
        code = curl_url_get(parts, CURLUPART_PORT, &port, 0);
    if (code == CURLUE_NO_PORT)
        code = CURLUE_OK;
    if (!code && port && strcmp(port, "0") == 0)
        code = CURLUE_BAD_PORT_NUMBER;
    if (!code)
        snprintf(url->endpoints[url->endpoint_count++], ENDPOINT_MAX, "%s:%s", host,
                 port ? port : DEFAULT_PORT);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    if (code == CURLUE_OUT_OF_MEMORY)
        return services->fail(-ENOMEM, "out of memory");
    return code ? refuse("\"%s\" is not a host:port (%s)", text, curl_url_strerror(code)) : 0;
}

static int parse_ttl(const struct module_services *services, const char *value, struct etcd_url *url)
{
    char *end;
    long seconds = strtol(value, &end, 10);
    if (*end || seconds < 1 || seconds > TTL_MAX)
        return refuse("the ttl \"%s\" is not a whole number of seconds from 1 to %d", value, TTL_MAX);
    url->ttl_seconds = (int)seconds;
    return 0;
}

/* Undoes percent-encoding. The text may be a password, so an error does not repeat it. */
static int decode(const struct module_services *services, const char *what, const char *text, char *to,
                  size_t size)
{
    int length;
    char *decoded = curl_easy_unescape(NULL, text, 0, &length);
    if (!decoded)
        return services->fail(-ENOMEM, "out of memory");
    bool fits = length && snprintf(to, size, "%s", decoded) == length && (size_t)length < size;
    explicit_bzero(decoded, (size_t)length);
    curl_free(decoded);
    return fits ? 0 : refuse("the %s must have 1 to %zu bytes, and no %%00", what, size - 1);
}

static int parse_option(const struct module_services *services, char *text, struct etcd_url *url, bool *plain)
{
    const struct {
        const char *name;
        char *path;
    } files[] = {{"cacert", url->cacert},
                 {"cert", url->cert},
                 {"key", url->key},
                 {"password-file", url->password_file}};
    const char *name = trim_spaces(strsep(&text, "=")), *value = text ? trim_spaces(text) : "";
    if (strcasecmp(name, "ttl") == 0)
        return parse_ttl(services, value, url);
    if (strcasecmp(name, "tls") == 0) {
        url->tls = strcasecmp(value, "on") == 0;
        *plain = strcasecmp(value, "off") == 0;
        return url->tls || *plain ? 0 : refuse("write tls=on or tls=off");
    }
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        if (strcasecmp(name, files[i].name) == 0)
            return decode(services, files[i].name, value, files[i].path, PATH_MAX);
    return refuse("\"%s\" is not an option; they are ttl, tls, cacert, cert, key and password-file", name);
}

static int parse_options(const struct module_services *services, char *query, struct etcd_url *url)
{
    bool plain = false;
    while (query) {
        char *option = trim_spaces(strsep(&query, "&"));
        int status = *option ? parse_option(services, option, url, &plain) : 0;
        if (status)
            return status;
    }
    url->tls |= *url->cacert || *url->cert;
    if (url->tls && plain)
        return refuse("tls=off contradicts cacert= and cert=");
    if (*url->key && !*url->cert)
        return refuse("key= needs cert=");
    if (*url->password_file && !*url->user)
        return refuse("password-file= needs a user, as in " SCHEME "user@host");
    if (*url->user && !*url->password == !*url->password_file)
        return refuse("a user needs either password-file= or user:password@, and not both");
    return 0;
}

/* Takes "user:password@" off the front. It ends at the last @, so that no part of a password is ever taken
 * for a host or an option, and repeated in an error. */
static int parse_user(const struct module_services *services, char **text, struct etcd_url *url)
{
    char *password = *text, *at = strrchr(*text, '@');
    if (!at)
        return 0;
    *at = '\0';
    *text = at + 1;
    if (strpbrk(password, "/?#"))
        return refuse(
            "in a user or a password, write / ? # as %%2F %%3F %%23; in a file's name, write @ as %%40");
    int status = decode(services, "user", trim_spaces(strsep(&password, ":")), url->user, sizeof url->user);
    return status || !password ? status
                               : decode(services, "password", password, url->password, sizeof url->password);
}

static int parse(const struct module_services *services, char *text, struct etcd_url *url)
{
    if (strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
        return refuse("it does not start with " SCHEME);
    char *query = text + strlen(SCHEME);
    if (strstr(query, "://"))
        return refuse("write the scheme once, as in " SCHEME "host:port,host:port");
    int status = parse_user(services, &query, url);
    if (status)
        return status;
    if (strchr(query, '#'))
        return refuse("a #fragment is not supported");
    char *path = strsep(&query, "?");
    char *endpoints = strsep(&path, "/");
    const char *prefix = path ? trim(path, "/ \t\r\n") : "";
    if (strlen(prefix) > PREFIX_MAX)
        return refuse("the prefix is longer than %d bytes", PREFIX_MAX);
    snprintf(url->prefix, sizeof url->prefix, "/%s/", *prefix ? prefix : DEFAULT_PREFIX);
    while (endpoints) {
        const char *endpoint = trim_spaces(strsep(&endpoints, ","));
        status = *endpoint ? add_endpoint(services, endpoint, url) : 0;
        if (status)
            return status;
    }
    if (!url->endpoint_count)
        return refuse("it names no host");
    return parse_options(services, query, url);
}

int etcd_url_parse(const struct module_services *services, const char *text, struct etcd_url *url)
{
    *url = (struct etcd_url){.ttl_seconds = DEFAULT_TTL};
    char *copy = strdup(text);
    if (!copy)
        return services->fail(-ENOMEM, "out of memory");
    int status = parse(services, trim_spaces(copy), url);
    explicit_bzero(copy, strlen(text));
    free(copy);
    return status;
}
