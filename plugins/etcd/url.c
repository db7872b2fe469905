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

static int parse_ttl(const struct module_services *services, char *query, struct etcd_url *url)
{
    const char *name = trim_spaces(strsep(&query, "="));
    if (strcasecmp(name, "ttl") != 0 || !query)
        return refuse("\"%s\" is not an option; the only one is ttl=SECONDS", name);
    char *value = trim_spaces(query), *end;
    long seconds = strtol(value, &end, 10);
    if (*end || seconds < 1 || seconds > TTL_MAX)
        return refuse("the ttl \"%s\" is not a whole number of seconds from 1 to %d", value, TTL_MAX);
    url->ttl_seconds = (int)seconds;
    return 0;
}

static int parse(const struct module_services *services, char *text, struct etcd_url *url)
{
    if (strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
        return refuse("it does not start with " SCHEME);
    char *query = text + strlen(SCHEME);
    if (strstr(query, "://"))
        return refuse("write the scheme once, as in " SCHEME "host:port,host:port");
    /* The text is not repeated here, since it may hold a password. */
    if (strpbrk(query, "@#"))
        return refuse("a user, a password or a #fragment is not supported");
    char *path = strsep(&query, "?");
    char *endpoints = strsep(&path, "/");
    const char *prefix = path ? trim(path, "/ \t\r\n") : "";
    if (strlen(prefix) > PREFIX_MAX)
        return refuse("the prefix is longer than %d bytes", PREFIX_MAX);
    snprintf(url->prefix, sizeof url->prefix, "/%s/", *prefix ? prefix : DEFAULT_PREFIX);
    while (endpoints) {
        const char *endpoint = trim_spaces(strsep(&endpoints, ","));
        int status = *endpoint ? add_endpoint(services, endpoint, url) : 0;
        if (status)
            return status;
    }
    if (!url->endpoint_count)
        return refuse("it names no host");
    return query ? parse_ttl(services, query, url) : 0;
}

int etcd_url_parse(const struct module_services *services, const char *text, struct etcd_url *url)
{
    *url = (struct etcd_url){.ttl_seconds = DEFAULT_TTL};
    char *copy = strdup(text);
    if (!copy)
        return services->fail(-ENOMEM, "out of memory");
    int status = parse(services, trim_spaces(copy), url);
    free(copy);
    return status;
}
